// arithmetic.okl with the compiler's vector types, since its vectoriser gives up on this many chains.
typedef T Vector __attribute__((vector_size(VEC * sizeof(T)), aligned(sizeof(T))));

void kbuild_arithmetic(int groups, int iterations, T scale, T shift, T *results) {
#pragma omp parallel for
  for (int thread = 0; thread < groups * INNER_X; ++thread) {
    const int first = thread * CHAINS * VEC;
    for (int i = first; i < first + CHAINS * VEC; ++i) results[i] = i % 13;
    Vector *const stored = (Vector *)(results + first), chains[CHAINS];
#pragma GCC unroll 16
    for (int chain = 0; chain < CHAINS; ++chain) chains[chain] = stored[chain];
    for (int iteration = 0; iteration < iterations; ++iteration) {
#pragma GCC unroll 16
      for (int chain = 0; chain < CHAINS; ++chain) chains[chain] = chains[chain] * scale + shift;
    }
#pragma GCC unroll 16
    for (int chain = 0; chain < CHAINS; ++chain) stored[chain] = chains[chain];
  }
}
