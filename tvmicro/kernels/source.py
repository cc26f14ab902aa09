"""The parameters that row kernels start with."""

ROW_PARAMETERS = ("uint8_t *arena", "const int32_t *in", "const int32_t *out", "int32_t rows")
ADD_PARAMETERS = ("uint8_t *arena", "const int32_t *first", "const int32_t *second", *ROW_PARAMETERS[2:])
