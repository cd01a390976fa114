// OpenCL has no such type.

static inline float from_bfloat16(ushort bits) { return as_float((uint)bits << 16); }

static inline ushort to_bfloat16(float value) {
  const uint bits = as_uint(value);
  const uint to_nearest_even = 0x7fff + (bits >> 16 & 1);
  return isnan(value) ? 0x7fc0 : (bits + to_nearest_even) >> 16;
}
