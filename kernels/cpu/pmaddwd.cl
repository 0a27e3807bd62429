// x86's pmaddwd on any CPU: in each lane, the sum of the products of two pairs of 16-bit integers.
// The including file defines REGISTER_LANES, and Lanes as a vector of that many ints.
typedef short __attribute__((vector_size(sizeof(Lanes)))) Pairs;

#if REGISTER_LANES == 16 && defined(__AVX512BW__)
#define PMADDWD __builtin_ia32_pmaddwd512
#elif REGISTER_LANES == 8 && defined(__AVX2__)
#define PMADDWD __builtin_ia32_pmaddwd256
#elif REGISTER_LANES == 4 && defined(__SSE2__)
#define PMADDWD __builtin_ia32_pmaddwd128
#endif

INLINE Lanes pmaddwd(Lanes first, Lanes second) {
#ifdef PMADDWD
    return __builtin_astype(
        PMADDWD(__builtin_astype(first, Pairs), __builtin_astype(second, Pairs)), Lanes);
#else
    return (first << 16 >> 16) * (second << 16 >> 16) + (first >> 16) * (second >> 16);
#endif
}
