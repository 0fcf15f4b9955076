"""`npu sweep`: one program, compiled and estimated for every chip in a grid."""
