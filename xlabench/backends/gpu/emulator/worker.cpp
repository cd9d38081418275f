// Runs CUDA kernels that were built for the host, each thread as a fiber.
//
// It keeps no device memory. A request brings a launch's bytes and the reply takes them back, so a fault loses
// nothing but this process, and each buffer can lie between guards of its own.

#include <dlfcn.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef SANITIZE
#include <sanitizer/asan_interface.h>
#else
#define __asan_poison_memory_region(start, size)
#define __asan_unpoison_memory_region(start, size)
#endif

// swapcontext makes a system call for each switch. GCC's builtins also escape AddressSanitizer's interceptors.
#ifdef __clang__
#define SAVE(place) _setjmp(place)
#define RESUME(place) _longjmp(place, 1)
#else
#define SAVE(place) __builtin_setjmp(reinterpret_cast<void**>(place))
#define RESUME(place) __builtin_longjmp(reinterpret_cast<void**>(place), 1)
#endif

#define FAULT(...) (fprintf(stderr, __VA_ARGS__), _exit(1))

extern "C" {
struct { unsigned x; } threadIdx, blockIdx;
}

namespace {

constexpr unsigned kWarp = 32, kMaxBlock = 1024, kMaxBuffers = 512;
constexpr size_t kStack = 256 << 10, kGuard = 1 << 20, kAlignment = 256;
constexpr unsigned char kCanary = 0xA5;

enum State { kReady, kAtShuffle, kAtBarrier, kDone };

struct Fiber {
  jmp_buf place;
  bool started;
  State state;
  unsigned from_lane;
  uint64_t offered, received;
} fibers[kMaxBlock];

jmp_buf scheduler;
void (*kernel)(void**);
void* buffers[kMaxBuffers];
bool reversed;

[[gnu::noinline]] void resume(jmp_buf place) { RESUME(place); }

[[gnu::noinline]] void pause_as(State state) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  if (!SAVE(fiber.place)) resume(scheduler);
}

void fiber_main() {
  for (;;) {
    kernel(buffers);
    pause_as(kDone);
  }
}

// Usable bytes between two stretches that fault when they are touched.
char* map_guarded(size_t size) {
  char* start = static_cast<char*>(mmap(nullptr, size + 2 * kGuard, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0));
  if (start == MAP_FAILED || mprotect(start + kGuard, size, PROT_READ | PROT_WRITE)) FAULT("out of memory");
  return start + kGuard;
}

[[gnu::noinline]] void start_fiber() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = map_guarded(kStack);
  context.uc_stack.ss_size = kStack;
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

[[gnu::noinline]] void run_thread(unsigned thread) {
  threadIdx.x = thread;
  if (SAVE(scheduler)) return;
  Fiber& fiber = fibers[threadIdx.x];
  if (fiber.started) resume(fiber.place);
  fiber.started = true;
  start_fiber();
}

unsigned ordered(unsigned i, unsigned count) { return reversed ? count - 1 - i : i; }

unsigned count_in(State state, unsigned first, unsigned count) {
  unsigned found = 0;
  for (unsigned i = 0; i < count; ++i) found += fibers[first + i].state == state;
  return found;
}

// A warp runs as far ahead of the others as barriers allow, which is what shows a missing one.
void run_warp(unsigned first, unsigned lanes) {
  for (;;) {
    for (unsigned i = 0; i < lanes; ++i) run_thread(first + ordered(i, lanes));
    unsigned shuffling = count_in(kAtShuffle, first, lanes);
    if (!shuffling) return;
    if (shuffling != kWarp) FAULT("only %u lanes of a warp of block %u reach a shuffle", shuffling, blockIdx.x);
    for (unsigned i = first; i < first + kWarp; ++i) fibers[i].received = fibers[first + fibers[i].from_lane].offered;
  }
}

void run_block(unsigned threads) {
  for (unsigned warps = (threads + kWarp - 1) / kWarp;;) {
    for (unsigned i = 0; i < warps; ++i) {
      unsigned first = ordered(i, warps) * kWarp;
      run_warp(first, threads - first < kWarp ? threads - first : kWarp);
    }
    unsigned waiting = count_in(kAtBarrier, 0, threads);
    if (!waiting) return;
    if (waiting != threads) FAULT("only %u of %u threads of block %u reach a barrier", waiting, threads, blockIdx.x);
  }
}

void receive(void* data, size_t size) {
  if (fread(data, 1, size, stdin) != size) _exit(0);  // The caller has gone.
}

uint64_t receive_number() {
  uint64_t number;
  receive(&number, sizeof number);
  return number;
}

template <size_t N> void receive_text(char (&text)[N]) {
  size_t size = receive_number();
  if (size >= N) FAULT("a name is too long");
  receive(text, size);
  text[size] = 0;
}

// A copy of some device memory. It ends as near to a guard as it can while keeping the address's alignment.
struct Region {
  char *pages, *data;
  size_t mapped, size;

  void receive_bytes() {
    size_t address = receive_number(), page = getpagesize();
    size = receive_number();
    mapped = (size + 2 * kAlignment + page - 1) / page * page;
    pages = map_guarded(mapped);
    data = pages + mapped - size - (0 - address - size) % kAlignment;
    memset(pages, kCanary, before());
    memset(data + size, kCanary, after());
    receive(data, size);
    __asan_poison_memory_region(pages, before());
    __asan_poison_memory_region(data + size, after());
  }

  size_t before() const { return data - pages; }
  size_t after() const { return mapped - size - before(); }

  void check_canaries() const {
    __asan_unpoison_memory_region(pages, mapped);
    for (size_t i = 0; i < before(); ++i)
      if (static_cast<unsigned char>(pages[i]) != kCanary) FAULT("it wrote before the start of a buffer");
    for (size_t i = 0; i < after(); ++i)
      if (static_cast<unsigned char>(data[size + i]) != kCanary) FAULT("it wrote past the end of a buffer");
  }

  void send_bytes() const {
    fwrite(data, 1, size, stdout);
    munmap(pages - kGuard, mapped + 2 * kGuard);
  }
} regions[kMaxBuffers];

void* find(const char* path, const char* prefix, const char* symbol) {
  static char open_path[4096], name[512];
  static void* library;
  if (strcmp(path, open_path)) {
    if (library) dlclose(library);
    if (!(library = dlopen(path, RTLD_NOW))) FAULT("%s", dlerror());
    strcpy(open_path, path);
  }
  snprintf(name, sizeof name, "%s%s", prefix, symbol);
  void* found = dlsym(library, name);
  if (!found) FAULT("%s", dlerror());
  return found;
}

void serve() {
  static char path[4096], symbol[256];
  receive_text(path);
  receive_text(symbol);
  unsigned grid = receive_number(), block = receive_number();
  reversed = receive_number();
  unsigned region_count = receive_number(), buffer_count = receive_number();
  if (buffer_count > kMaxBuffers) FAULT("a kernel takes at most %u buffers", kMaxBuffers);
  for (unsigned i = 0; i < region_count; ++i) regions[i].receive_bytes();
  for (unsigned i = 0; i < buffer_count; ++i) {
    char* start = regions[receive_number()].data;
    buffers[i] = start + receive_number();
  }
  unsigned arity = *static_cast<int*>(find(path, "arity_", symbol));
  if (arity != buffer_count) FAULT("it takes %u buffers and was given %u", arity, buffer_count);
  kernel = reinterpret_cast<void (*)(void**)>(find(path, "run_", symbol));

  for (unsigned i = 0; i < grid; ++i) {
    blockIdx.x = ordered(i, grid);
    run_block(block);
  }

  for (unsigned i = 0; i < region_count; ++i) regions[i].check_canaries();
  putchar(1);
  for (unsigned i = 0; i < region_count; ++i) regions[i].send_bytes();
  fflush(stdout);
}

}  // namespace

extern "C" void __syncthreads() { pause_as(kAtBarrier); }

extern "C" unsigned long long emulated_shuffle(unsigned long long value, unsigned from_lane) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.offered = value;
  fiber.from_lane = from_lane;
  pause_as(kAtShuffle);
  return fiber.received;
}

int main() {
  rlimit no_core_files = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);
  for (;;) serve();
}
