// Decodes 32-bit Gray codes, a thread each. tools/build_ptx.py compiles this to gray.ptx.gz.

struct Args {
  const unsigned* input;
  unsigned* output;
  unsigned long long rows;
};

extern "C" __global__ void gray_decode(const Args args) {
  const unsigned long long row = 1ull * blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= args.rows) return;
  unsigned value = args.input[row];
  for (unsigned shift = 1; shift < 32; shift *= 2) value ^= value >> shift;
  args.output[row] = value;
}
