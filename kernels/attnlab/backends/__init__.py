"""The languages in which a kernel can be written, each behind one interface."""
