// Feeds GCC's coverage hook to libFuzzer, which rejects the hook's own name. Built only for
// fuzzing.

__attribute__((section("__libfuzzer_extra_counters"), used)) static unsigned char counters[1 << 16];

extern "C" void gpudecode_emulator_trace() {
  const char* const caller = static_cast<const char*>(__builtin_return_address(0));
  counters[(caller - reinterpret_cast<const char*>(&gpudecode_emulator_trace)) / 8 &
           (sizeof counters - 1)] = 1;
}
