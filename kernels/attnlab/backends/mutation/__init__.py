"""One build of a C++ or CUDA cell in which any value can be watched, or changed as by an edit."""
