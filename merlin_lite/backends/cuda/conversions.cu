
// Taking over what cuDF decoded, with the conversions of _columns/flatten.py. Follows kernels.cu.
//
// A value that the host would refuse only raises a flag. The host then decodes that column of those
// rows itself, and words the error.

// A type is its size in bytes, plus one of these. A value is its bits, sign-extended.
constexpr i64 SIZE_MASK = 15, SIGNED = 16, FLOATING = 32, BOOLEAN = 64, TEXT = 128;

// ---- Floats. CuPy compiles with -ftz, so the narrow ones are converted in integers.

struct FloatFormat {
  int fraction_bits, bias;
  u64 infinity, sign;
};

__device__ __forceinline__ FloatFormat format_of(i64 type) {
  if ((type & SIZE_MASK) == 2) return {10, 15, 0x7C00, 0x8000};
  if ((type & SIZE_MASK) == 4) return {23, 127, 0x7F800000, 0x80000000};
  return {52, 1023, 0x7FFULL << 52, 1ULL << 63};
}

__device__ __forceinline__ double to_double(u64 bits, i64 type) {
  if ((type & SIZE_MASK) == 8) return __longlong_as_double(bits);
  const FloatFormat format = format_of(type);
  const u64 size = bits & (format.sign - 1), sign = bits & format.sign ? 1ULL << 63 : 0;
  if (size >= format.infinity) {
    return __longlong_as_double(sign | 0x7FFULL << 52 | size << (52 - format.fraction_bits));
  }
  const i64 exponent = max((i64)(size >> format.fraction_bits), 1LL);
  const u64 digits = size - ((u64)(exponent - 1) << format.fraction_bits);
  const u64 unit = (u64)(exponent - format.bias - format.fraction_bits + 1023) << 52;
  return (double)digits * __longlong_as_double(sign | unit);
}

// To the nearest, and from a tie to the even one.
__device__ __forceinline__ u64 from_double(double value, i64 type) {
  const u64 bits = __double_as_longlong(value);
  if ((type & SIZE_MASK) == 8) return bits;
  const FloatFormat format = format_of(type);
  const u64 sign = bits >> 63 ? format.sign : 0;
  if (value != value) return sign | format.infinity | 1ULL << (format.fraction_bits - 1);
  const i64 exponent = (i64)(bits >> 52 & 0x7FF) - 1023 + format.bias;
  const u64 digits = (bits & ((1ULL << 52) - 1)) | 1ULL << 52;
  const i64 dropped = min(52 - format.fraction_bits + max(1 - exponent, 0LL), 63LL);
  const u64 rounded = (digits + (1ULL << (dropped - 1)) - 1 + (digits >> dropped & 1)) >> dropped;
  return sign | min(((u64)max(exponent - 1, 0LL) << format.fraction_bits) + rounded, format.infinity);
}

// ---- Casts

constexpr double TWO_TO_THE_64 = 18446744073709551616.0;

struct Cast {
  u64 bits;
  bool fits;
};

__device__ __forceinline__ bool is_infinite(u64 bits, i64 type) {
  const FloatFormat format = format_of(type);
  return (bits & (format.sign - 1)) == format.infinity;
}

// Between floats it may round, but not overflow. All other casts have to be exact.
__device__ __forceinline__ Cast cast(u64 bits, i64 from, i64 to) {
  if (from == to) return {bits, true};
  bool is_negative = (from & SIGNED) && (i64)bits < 0;
  u64 size = is_negative ? 0 - bits : bits;
  if (from & FLOATING) {
    const double value = to_double(bits, from);
    if (to & FLOATING) {
      const u64 rounded = from_double(value, to);
      return {rounded, is_infinite(rounded, to) == is_infinite(bits, from)};
    }
    is_negative = value < 0;
    const double absolute = is_negative ? -value : value;
    if (!(absolute < TWO_TO_THE_64) || (double)(size = (u64)absolute) != absolute) return {0, false};
  }
  if (to & FLOATING) {
    const u64 rounded = from_double((double)size, to);
    const double back = to_double(rounded, to);
    const bool fits = back < TWO_TO_THE_64 && (u64)back == size;
    return {is_negative ? rounded | format_of(to).sign : rounded, fits};
  }
  const u64 most = to & BOOLEAN ? 1 : ~0ULL >> (64 - 8 * (to & SIZE_MASK) + (to & SIGNED ? 1 : 0));
  if (is_negative) return {0 - size, (to & SIGNED) && size - 1 <= most};
  return {size, size <= most};
}

// ---- MurmurHash3 (x86, 32 bits, seed 0), as in host/hashing.py

__device__ __forceinline__ u32 rotate(u32 word, int bits) {
  return word << bits | word >> (32 - bits);
}

__device__ __forceinline__ u32 stir(u32 word) {
  return rotate(word * 0xCC9E2D51u, 15) * 0x1B873593u;
}

__device__ __forceinline__ u32 absorb(u32 state, u32 word) {
  return rotate(state ^ stir(word), 13) * 5 + 0xE6546B64u;
}

__device__ __forceinline__ u32 avalanche(u32 state) {
  state = (state ^ state >> 16) * 0x85EBCA6Bu;
  state = (state ^ state >> 13) * 0xC2B2AE35u;
  return state ^ state >> 16;
}

__device__ __forceinline__ u32 hash_integer(u64 bits) {
  return avalanche(absorb(absorb(0, (u32)bits), (u32)(bits >> 32)) ^ 8);
}

// The 64-bit integer that prints as this text, if there is one.
__device__ __forceinline__ Cast spelled(const unsigned char* text, i64 length) {
  const bool is_negative = length > 1 && text[0] == '-';
  if (length == 0 || (length > 1 && text[is_negative] == '0')) return {0, false};
  u64 size = 0;
  for (i64 i = is_negative; i < length; ++i) {
    const u64 digit = (u64)text[i] - '0';
    if (digit > 9 || size > (~0ULL - digit) / 10) return {0, false};
    size = size * 10 + digit;
  }
  return {is_negative ? 0 - size : size, !is_negative || size <= 1ULL << 63};
}

__device__ __forceinline__ u32 hash_text(const unsigned char* text, i64 length) {
  const Cast integer = spelled(text, length);
  if (integer.fits) return hash_integer(integer.bits);
  u32 state = 0, word = 0;
  for (i64 i = 0; i < length; ++i) {
    word |= (u32)text[i] << 8 * (i & 3);
    if ((i & 3) == 3) {
      state = absorb(state, word);
      word = 0;
    }
  }
  return avalanche(state ^ stir(word) ^ (u32)length);
}

// ---- The copy

// What all of a column's jobs share.
struct Conversion {
  const void* values;
  i64 type;
  const void* text_offsets;
  i64 text_offset_bytes;
  const unsigned char* validity;  // null where nothing is null
  i64 first_bit;
  u64 largest_id;  // of a Hash, or else 0
  i64 can_fill;
  u64 fill;   // in the first of the job's types
  u64 least;  // the range that an id is held to, as `bits - least <= spread`
  u64 spread;
};

// One array of some rows: the offsets of a level, or the values.
struct ImportJob {
  void* out;
  i64 room;
  i64* is_refused;
  i64 first_row;
  i64 stop_row;
  const int* const* levels;
  i64 depth;                     // how many of them lie above this array
  const Conversion* conversion;  // null for offsets
  const i64* types;              // that a value is cast to in turn
  i64 type_count;
};

__device__ __forceinline__ Cast first_form(const Conversion& column, i64 i, i64 type) {
  const i64 bit = column.first_bit + i;
  if (column.validity != nullptr && !(column.validity[bit >> 3] >> (bit & 7) & 1)) {
    return {column.fill, column.can_fill != 0};
  }
  if (column.type == TEXT) {
    const i64 start = load_id(column.text_offsets, i, column.text_offset_bytes, true);
    const i64 stop = load_id(column.text_offsets, i + 1, column.text_offset_bytes, true);
    const u32 hash = hash_text((const unsigned char*)column.values + start, stop - start);
    return {1 + hash % column.largest_id, true};
  }
  const u64 bits = load_id(column.values, i, column.type & SIZE_MASK, column.type & SIGNED);
  if (column.largest_id) return {1 + hash_integer(bits) % column.largest_id, true};
  return cast(bits, column.type, type);
}

__device__ __forceinline__ void store(void* out, i64 i, u64 bits, i64 bytes) {
  switch (bytes) {
    case 1: ((unsigned char*)out)[i] = (unsigned char)bits; break;
    case 2: ((unsigned short*)out)[i] = (unsigned short)bits; break;
    case 4: ((u32*)out)[i] = (u32)bits; break;
    default: ((u64*)out)[i] = bits;
  }
}

KERNEL(import_buffers, ImportJob) {
  i64 start = job.first_row, stop = job.stop_row;
  // A level with no lists may have no offsets at all.
  for (i64 level = 0; level < job.depth && start < stop; ++level) {
    start = job.levels[level][start];
    stop = job.levels[level][stop];
  }
  const i64 count = stop - start + (job.conversion == nullptr);
  if (count > job.room) {
    *job.is_refused = 1;
  } else if (job.conversion == nullptr) {
    const int* offsets = job.levels[job.depth] + start;
    FOR_EACH_INDEX(i, count) ((i64*)job.out)[i] = i ? offsets[i] - offsets[0] : 0;
  } else {
    const Conversion column = *job.conversion;
    FOR_EACH_INDEX(i, count) {
      Cast value = first_form(column, start + i, job.types[0]);
      u64 id = value.bits;  // as the last integer, since a Stack may make it a float
      for (i64 step = 1; step < job.type_count && value.fits; ++step) {
        value = cast(value.bits, job.types[step - 1], job.types[step]);
        if (!(job.types[step] & FLOATING)) id = value.bits;
      }
      if (!value.fits || id - column.least > column.spread) *job.is_refused = 1;
      store(job.out, i, value.bits, job.types[job.type_count - 1] & SIZE_MASK);
    }
  }
}
