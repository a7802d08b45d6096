// The GPU's half of the loader. Each kernel gives the same result as its namesake on the host.
//
// One launch serves all columns, as a table of jobs whose fields are all 64 bits wide and are listed
// in the same order where Python builds them. Each job has as many of the grid's blocks as its size
// calls for. Neighbouring threads write neighbouring words, and every index is 64 bits wide.

typedef long long i64;
typedef unsigned long long u64;
typedef unsigned int u32;

// A pick is `chunk << ROW_BITS | row`.
constexpr int ROW_BITS = 40;
constexpr i64 ROW_MASK = (1LL << ROW_BITS) - 1;

// The last i in [low, high] with edges[i] <= value.
__device__ __forceinline__ i64 last_at_most(const i64* edges, i64 low, i64 high, i64 value) {
  while (low < high) {
    const i64 middle = (low + high + 1) >> 1;
    if (edges[middle] <= value) low = middle;
    else high = middle - 1;
  }
  return low;
}

// Which of its job's blocks this one is.
struct Share {
  i64 block, blocks;
};

// Opens a kernel, whose body sees its `job`, where that is `stored`, and its `share` of the job.
#define KERNEL(name, Job)                                                                       \
  __device__ __forceinline__ void name##_job(const Job, const Job*, const Share);               \
  extern "C" __global__ void name(const Job* __restrict__ jobs, const i64* edges, i64 count) {  \
    const i64 j = last_at_most(edges, 0, count - 1, blockIdx.x);                                \
    name##_job(jobs[j], jobs + j, {blockIdx.x - edges[j], edges[j + 1] - edges[j]});            \
  }                                                                                             \
  __device__ __forceinline__ void name##_job(const Job job, const Job* stored, const Share share)

#define FOR_EACH_INDEX(i, count) \
  for (i64 i = share.block * blockDim.x + threadIdx.x; i < (count); i += share.blocks * blockDim.x)

__device__ __forceinline__ void copy_word(void* to, i64 i, const void* from, i64 j, i64 bytes) {
  switch (bytes) {
    case 1: ((unsigned char*)to)[i] = ((const unsigned char*)from)[j]; break;
    case 2: ((unsigned short*)to)[i] = ((const unsigned short*)from)[j]; break;
    case 4: ((u32*)to)[i] = ((const u32*)from)[j]; break;
    case 8: ((u64*)to)[i] = ((const u64*)from)[j]; break;
    default: ((uint4*)to)[i] = ((const uint4*)from)[j];
  }
}

// ---- The permutation within windows. Saved checkpoints depend on it, so it never changes.

constexpr u64 GOLDEN = 0x9E3779B97F4A7C15ULL;
constexpr int ROUND_PAIRS = 4;
constexpr int LEAST_BITS = 8;

__device__ __forceinline__ u64 mix64(u64 state) {
  state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9ULL;
  state = (state ^ (state >> 27)) * 0x94D049BB133111EBULL;
  return state ^ (state >> 31);
}

__device__ __forceinline__ u32 scramble(u32 half, u32 key) {
  u32 state = (half ^ key) * 0x85EBCA6Bu;
  state = (state ^ (state >> 15)) * 0xC2B2AE35u;
  return state ^ (state >> 16);
}

__device__ __forceinline__ i64 permute(i64 value, i64 size, u64 key) {
  int bits = LEAST_BITS;
  while ((1LL << bits) < size) ++bits;
  const int low_bits = bits / 2;
  const u32 low_mask = (u32)((1LL << low_bits) - 1);
  const u32 high_mask = (u32)((1LL << (bits - low_bits)) - 1);
  u32 high = (u32)(value >> low_bits), low = (u32)value & low_mask;
  do {
    for (int pair = 0; pair < ROUND_PAIRS; ++pair) {
      const u64 keys = mix64(key + (u64)(pair + 1) * GOLDEN);
      high = (high + scramble(low, (u32)(keys >> 32))) & high_mask;
      low = (low + scramble(high, (u32)keys)) & low_mask;
    }
    value = (i64)high << low_bits | low;
  } while (value >= size);
  return value;
}

// One of the `Lanes` of plan/gather.py.
struct Lane {
  i64 first_slot, slots, first, wanted, into, step, window, origin;
};

struct PickJob {
  i64* picks;
  const i64* starts;  // the spans of addresses
  const i64* edges;
  i64 spans;
  const Lane* lanes;
  const i64* lane_edges;  // the running total of what they want
  i64 lane_count;
  u64 key;
};

KERNEL(pick_rows, PickJob) {
  FOR_EACH_INDEX(i, job.lane_edges[job.lane_count]) {
    const i64 number = last_at_most(job.lane_edges, 0, job.lane_count - 1, i);
    const Lane lane = job.lanes[number];
    const i64 turn = i - job.lane_edges[number];
    i64 slot = lane.first + turn;
    if (lane.window > 1) {
      const i64 start = slot - slot % lane.window;
      const i64 rest = lane.slots - start;
      const u64 key = mix64(job.key + (u64)(lane.origin + start) * GOLDEN);
      slot = start + permute(slot - start, rest < lane.window ? rest : lane.window, key);
    }
    slot += lane.first_slot;
    const i64 span = last_at_most(job.edges, 0, job.spans - 1, slot);
    job.picks[lane.into + turn * lane.step] = job.starts[span] + slot - job.edges[span];
  }
}

// ---- Gathering

struct FixedJob {
  void* out;
  const void* const* chunks;
  const i64* picks;
  i64 count;
  i64 word_bytes;
  i64 words;  // per row
};

KERNEL(gather_fixed, FixedJob) {
  FOR_EACH_INDEX(i, job.count * job.words) {
    const i64 row = job.words == 1 ? i : i / job.words;
    const i64 pick = job.picks[row];
    const i64 from = i + ((pick & ROW_MASK) - row) * job.words;
    copy_word(job.out, i, job.chunks[pick >> ROW_BITS], from, job.word_bytes);
  }
}

struct Kept {
  i64 first;  // the address of the first item
  i64 length;
};

__device__ __forceinline__ Kept kept(const i64* const* offsets, i64 pick, i64 limit, i64 keep_last) {
  const i64* offset = offsets[pick >> ROW_BITS] + (pick & ROW_MASK);
  const i64 start = offset[0], stop = offset[1];
  const i64 length = stop - start < limit ? stop - start : limit;
  return {(pick & ~ROW_MASK) + (keep_last ? stop - length : start), length};
}

struct PadJob {
  void* out;
  const i64* const* offsets;
  const void* const* chunks;
  const i64* picks;
  i64 count;
  i64 limit;
  i64 keep_last;
  i64 pad_left;
  i64 word_bytes;  // 0 asks for the lengths instead
  i64 words;       // per item
  u64 padding;
};

KERNEL(pad_lists, PadJob) {
  const i64 row_words = job.word_bytes ? job.limit * job.words : 1;
  FOR_EACH_INDEX(i, job.count * row_words) {
    const i64 row = i / row_words;
    const Kept list = kept(job.offsets, job.picks[row], job.limit, job.keep_last);
    if (!job.word_bytes) {
      ((i64*)job.out)[i] = list.length;
      continue;
    }
    const i64 words = list.length * job.words;
    const i64 word = i - row * row_words - (job.pad_left ? row_words - words : 0);
    if (0 <= word && word < words) {
      const i64 from = (list.first & ROW_MASK) * job.words + word;
      copy_word(job.out, i, job.chunks[list.first >> ROW_BITS], from, job.word_bytes);
    } else {
      copy_word(job.out, i, &stored->padding, 0, job.word_bytes);
    }
  }
}

struct MeasureJob {
  i64* firsts;   // the address of each list's first item
  i64* lengths;  // count + 1 of them, the first being 0, so that a scan gives offsets
  const i64* const* chunks;
  const i64* picks;
  i64 count;
  i64 limit;
  i64 keep_last;
};

KERNEL(measure_lists, MeasureJob) {
  FOR_EACH_INDEX(i, job.count + 1) {
    if (i == 0) {
      job.lengths[0] = 0;
      continue;
    }
    const Kept list = kept(job.chunks, job.picks[i - 1], job.limit, job.keep_last);
    job.firsts[i - 1] = list.first;
    job.lengths[i] = list.length;
  }
}

// All columns share one scan, so a column's running total starts at running[0], not at 0.
struct OffsetsJob {
  i64* out;
  i64* item_cuts;  // where each batch's items start
  const i64* running;
  const i64* offset_cuts;  // where each batch's offsets start in `out`
  i64 batches;
};

KERNEL(batch_offsets, OffsetsJob) {
  FOR_EACH_INDEX(i, job.offset_cuts[job.batches]) {
    const i64 batch = last_at_most(job.offset_cuts, 0, job.batches - 1, i);
    job.out[i] = job.running[i - batch] - job.running[job.offset_cuts[batch] - batch];
  }
  FOR_EACH_INDEX(batch, job.batches + 1) {
    job.item_cuts[batch] = job.running[job.offset_cuts[batch] - batch] - job.running[0];
  }
}

struct CopyJob {
  void* out;
  const void* const* chunks;  // null asks for the items' addresses, as picks for the next level
  const i64* firsts;
  const i64* running;
  i64 lists;
  i64 word_bytes;
  i64 words;  // per item
};

// Words per thread. A block takes a tile of output, however the lists' lengths are skewed.
constexpr int TILE_DEPTH = 8;

KERNEL(copy_lists, CopyJob) {
  const i64 base = job.running[0];
  const i64 total = (job.running[job.lists] - base) * job.words;
  const i64 tile = (i64)blockDim.x * TILE_DEPTH;
  for (i64 start = share.block * tile; start < total; start += share.blocks * tile) {
    const i64 stop = start + tile < total ? start + tile : total;
    // The whole block makes these two searches alike; each thread's own are then short.
    i64 list = last_at_most(job.running, 0, job.lists - 1, base + start / job.words);
    const i64 last = last_at_most(job.running, list, job.lists - 1, base + (stop - 1) / job.words);
    for (i64 i = start + threadIdx.x; i < stop; i += blockDim.x) {
      const i64 item = job.words == 1 ? i : i / job.words;
      list = last_at_most(job.running, list, last, base + item);
      const i64 pick = job.firsts[list] + base + item - job.running[list];
      if (job.chunks == nullptr) {
        ((i64*)job.out)[i] = pick;
        continue;
      }
      const i64 from = i + ((pick & ROW_MASK) - item) * job.words;
      copy_word(job.out, i, job.chunks[pick >> ROW_BITS], from, job.word_bytes);
    }
  }
}

// ---- Working on gathered columns

struct StackJob {
  void* out;
  const void* const* columns;
  i64 column_count;
  i64 rows;
  i64 word_bytes;
};

// What a GPU reads from memory at the least. Whole allocations start at a multiple of it.
constexpr int SECTOR_BYTES = 32;

template <class Word>
__device__ __forceinline__ void stack_words(const Share share, const StackJob job) {
  constexpr int ROWS = SECTOR_BYTES / sizeof(Word);
  struct alignas(16) Sector { Word words[ROWS]; };
  const i64 columns = job.column_count;
  // Neighbouring threads have neighbouring columns, so each reads a whole sector of its own. With
  // few columns a warp's reads fill sectors as it is, and it is the writes that would not.
  const i64 sectors = columns < ROWS ? 0 : job.rows / ROWS;
  FOR_EACH_INDEX(i, sectors * columns) {
    const i64 sector = i / columns, column = i - sector * columns;
    const Sector read = ((const Sector*)job.columns[column])[sector];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      ((Word*)job.out)[(sector * ROWS + row) * columns + column] = read.words[row];
    }
  }
  const i64 done = sectors * ROWS;
  FOR_EACH_INDEX(i, (job.rows - done) * columns) {
    const i64 row = i / columns, column = i - row * columns;
    ((Word*)job.out)[done * columns + i] = ((const Word*)job.columns[column])[done + row];
  }
}

KERNEL(stack_columns, StackJob) {
  switch (job.word_bytes) {
    case 1: stack_words<unsigned char>(share, job); break;
    case 2: stack_words<unsigned short>(share, job); break;
    case 4: stack_words<u32>(share, job); break;
    default: stack_words<u64>(share, job);
  }
}

struct LookUpJob {
  i64* picks;
  const void* ids;
  i64 count;
  i64 id_bytes;
  i64 is_signed;
  i64 rows;
  const i64* keys;  // sorted; null where an id is its own row
  const i64* key_rows;
};

__device__ __forceinline__ i64 load_id(const void* ids, i64 i, i64 bytes, i64 is_signed) {
  switch (bytes) {
    case 1: return is_signed ? (i64)((const signed char*)ids)[i] : ((const unsigned char*)ids)[i];
    case 2: return is_signed ? (i64)((const short*)ids)[i] : ((const unsigned short*)ids)[i];
    case 4: return is_signed ? (i64)((const int*)ids)[i] : ((const u32*)ids)[i];
    default: return ((const i64*)ids)[i];
  }
}

KERNEL(look_up, LookUpJob) {
  FOR_EACH_INDEX(i, job.count) {
    i64 row = load_id(job.ids, i, job.id_bytes, job.is_signed);
    if (job.keys != nullptr) {
      const i64 place = last_at_most(job.keys, 0, job.rows - 1, row);
      row = job.keys[place] == row ? job.key_rows[place] : -1;
    }
    job.picks[i] = 0 <= row && row < job.rows ? row : 1LL << ROW_BITS;
  }
}

// ---- Keyed random choices, as backends/sampling.py defines them

// The index-th word of SplitMix64.
__device__ __forceinline__ u64 random_word(u64 state, i64 index) {
  return mix64(state + (u64)(index + 1) * GOLDEN);
}

__device__ __forceinline__ i64 random_below(i64 total, u64 word) {
  return (i64)__umul64hi((u64)total, word);
}

struct CropJob {
  i64* out;
  const i64* offsets;
  i64 rows;
  i64 limit;
  i64 drop_first;
  i64 drop_last;
  const i64* numbers;  // null asks for the last items
  u64 key;
};

KERNEL(crop_lists, CropJob) {
  FOR_EACH_INDEX(row, job.rows) {
    i64 start = job.offsets[row], stop = job.offsets[row + 1];
    if (row + 1 == job.rows) job.out[2 * job.rows] = stop;
    const i64 spare = max(0LL, stop - start - job.limit);
    start += job.numbers ? random_below(spare + 1, random_word(job.key, job.numbers[row])) : spare;
    stop = min(stop, start + job.limit);
    job.out[2 * row] = start = min(start + job.drop_first, stop);
    job.out[2 * row + 1] = max(start, stop - job.drop_last);
  }
}

// A hash set of positive ids, at most half full. An empty slot holds 0.
struct IdSet {
  i64* slots;
  i64 size;
};

__device__ __forceinline__ IdSet set_of(i64* slots, const i64* starts, i64 row) {
  return {slots + starts[row], starts[row + 1] - starts[row]};
}

// The id's slot, or else an empty one.
__device__ __forceinline__ i64& slot_of(const IdSet set, i64 id) {
  i64 slot = (i64)(((u64)id * GOLDEN >> 32) * (u64)set.size >> 32);
  while (set.slots[slot] && set.slots[slot] != id) slot = slot + 1 < set.size ? slot + 1 : 0;
  return set.slots[slot];
}

struct SetsJob {
  i64* slots;
  i64* starts;
  i64 rows;
  i64 columns;
  const void* const* values;
  const i64* const* offsets;
  const i64* id_bytes;
  const i64* is_signed;
};

KERNEL(fill_sets, SetsJob) {
  FOR_EACH_INDEX(row, job.rows) {
    i64 start = row, stop = row + 1;
    for (i64 c = 0; c < job.columns; ++c) {
      start += 2 * (job.offsets[c][row] - job.offsets[c][0]);
      stop += 2 * (job.offsets[c][row + 1] - job.offsets[c][0]);
    }
    job.starts[row] = start;
    if (row + 1 == job.rows) job.starts[job.rows] = stop;
    const IdSet set = {job.slots + start, stop - start};
    for (i64 slot = 0; slot < set.size; ++slot) set.slots[slot] = 0;
    for (i64 c = 0; c < job.columns; ++c) {
      for (i64 item = job.offsets[c][row]; item < job.offsets[c][row + 1]; ++item) {
        const i64 id = load_id(job.values[c], item, job.id_bytes[c], job.is_signed[c]);
        if (id > 0) slot_of(set, id) = id;
      }
    }
  }
}

struct FindJob {
  bool* out;
  const i64* ids;  // `count` for each batch
  i64 count;
  const i64* cuts;
  i64 batches;
  i64* slots;
  const i64* starts;
};

KERNEL(find_in_sets, FindJob) {
  FOR_EACH_INDEX(i, job.cuts[job.batches] * job.count) {
    const i64 row = i / job.count, batch = last_at_most(job.cuts, 0, job.batches - 1, row);
    const i64 id = job.ids[i + (batch - row) * job.count];
    job.out[i] = slot_of(set_of(job.slots, job.starts, row), id) != 0;
  }
}

struct DrawJob {
  i64* out;
  i64* stuck;  // the least number of a row that leaves nothing to draw
  i64 rows;
  i64 count;
  const i64* numbers;
  u64 key;
  i64 tries;
  i64* slots;
  const i64* starts;
  i64 first;  // an `IdWeights`, from here on
  i64 stop;
  const i64* edges;
  const int* guide;
  i64 guide_shift;
};

// The weight of the ids below this one, leaving out those in the set.
__device__ __forceinline__ i64 weight_before(const DrawJob& job, const IdSet set, i64 id) {
  i64 weight = job.edges ? job.edges[id] : id - job.first;
  for (i64 slot = 0; slot < set.size; ++slot) {
    const i64 other = set.slots[slot];
    if (job.first <= other && other < id) {
      weight -= job.edges ? job.edges[other + 1] - job.edges[other] : 1;
    }
  }
  return weight;
}

// 0 if the set has every id.
__device__ __forceinline__ i64 draw_id(const DrawJob& job, const IdSet set, u64 state, i64 j) {
  const i64 total = job.edges ? job.edges[job.stop] : job.stop - job.first;
  for (i64 tries = 0; tries < job.tries; ++tries) {
    const i64 point = random_below(total, random_word(state, tries << 32 | j));
    const i64 place = point >> job.guide_shift;
    const i64 id = job.edges ? last_at_most(job.edges, job.guide[place], job.guide[place + 1], point)
                             : job.first + point;
    if (!slot_of(set, id)) return id;
  }
  const i64 rest = weight_before(job, set, job.stop);
  if (!rest) return 0;
  const i64 point = random_below(rest, random_word(state, job.tries << 32 | j));
  i64 low = job.first, high = job.stop - 1;
  while (low < high) {
    const i64 middle = (low + high + 1) >> 1;
    if (weight_before(job, set, middle) <= point) low = middle;
    else high = middle - 1;
  }
  return low;
}

KERNEL(draw_ids, DrawJob) {
  FOR_EACH_INDEX(i, job.rows * job.count) {
    const i64 row = i / job.count, number = job.numbers[row];
    const IdSet set = set_of(job.slots, job.starts, row);
    const i64 id = draw_id(job, set, random_word(job.key, number), i - row * job.count);
    if (!id) atomicMin(job.stuck, number);
    job.out[i] = id;
  }
}
