"""Cut kernels into tiles that fit SRAM and keep the engines busy."""
