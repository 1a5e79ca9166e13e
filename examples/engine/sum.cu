// The engine's own kernel: adds up 64-bit integers.

extern "C" __global__ void sum(const long long* values, unsigned long long count,
                               unsigned long long* total) {
  const unsigned long long index = blockIdx.x * 256ull + threadIdx.x;
  if (index < count) atomicAdd(total, values[index]);
}
