// Calls the functions of one of IREE's libraries on request, inside the emulator.
//
// The caller lays out the library and all operands in a file that both sides map at BASE. Requests
// come on stdin and results go to stdout. There is no C library: Linux numbers its system calls
// alike on RISC-V and AArch64.

typedef __UINT16_TYPE__ u16;
typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;

enum { READ = 63, WRITE = 64, EXIT = 93, MMAP = 222 };
enum { READ_WRITE_EXECUTE = 7, SHARED_FIXED = 0x11 };

struct request {
  u64 file, file_bytes;
  u64 function;
  u64 state;  // Zero when the function is the library's query, which takes `version`.
  u64 version;
  u64 local_memory, local_bytes;
};

// These two follow IREE's executable_library.h.
struct dispatch_state {
  u32 sizes[3];
  u32 count_x, count_y;
  u16 count_z;
};

struct workgroup_state {
  u32 x, y;
  u16 z, reserved;
  u32 processor;
  u64 local_memory;
  u32 local_bytes;
};

typedef u64 query_function(u32, const void *);
typedef int dispatch_function(const void *, const struct dispatch_state *,
                              const struct workgroup_state *);

// No constants and no imports. The compiler builds the target's CPU features into the code.
static u64 environment[12];

// A stack at a fixed place keeps counts independent of the size of the process's environment.
__attribute__((aligned(4096), used)) char stack[1 << 23];

#if defined(__riscv)
#define ARGUMENT(n) __asm__("a" #n)
#define NUMBER __asm__("a7")
#define TRAP "ecall"
__asm__(".globl _start\n_start: lla sp, stack + (1 << 23)\n tail serve");
#else
#define ARGUMENT(n) __asm__("x" #n)
#define NUMBER __asm__("x8")
#define TRAP "svc 0"
__asm__(".globl _start\n_start: ldr x0, =stack + (1 << 23)\n mov sp, x0\n b serve");
#endif

static u64 system_call(u64 number, u64 a, u64 b, u64 c, u64 d, u64 e) {
  register u64 n NUMBER = number;
  register u64 r0 ARGUMENT(0) = a, r1 ARGUMENT(1) = b, r2 ARGUMENT(2) = c;
  register u64 r3 ARGUMENT(3) = d, r4 ARGUMENT(4) = e, r5 ARGUMENT(5) = 0;
  __asm__ volatile(TRAP : "+r"(r0) : "r"(n), "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5) : "memory");
  return r0;
}

static u64 dispatch(const struct request *request) {
  const struct dispatch_state *state = (const void *)request->state;
  for (u32 z = 0; z < state->count_z; ++z)
    for (u32 y = 0; y < state->count_y; ++y)
      for (u32 x = 0; x < state->count_x; ++x) {
        struct workgroup_state group = {x, y, z, 0, 0, request->local_memory, request->local_bytes};
        if (((dispatch_function *)request->function)(environment, state, &group)) return 1;
      }
  return 0;
}

__attribute__((used)) void serve(void) {
  struct request request;
  u64 mapped = 0;
  while (system_call(READ, 0, (u64)&request, sizeof request, 0, 0) == sizeof request) {
    if (request.file_bytes != mapped) {
      mapped = request.file_bytes;
      if (system_call(MMAP, BASE, mapped, READ_WRITE_EXECUTE, SHARED_FIXED, request.file) != BASE)
        break;
    }
    u64 result = request.state ? dispatch(&request)
                               : ((query_function *)request.function)(request.version, environment);
    system_call(WRITE, 1, (u64)&result, sizeof result, 0, 0);
  }
  system_call(EXIT, 1, 0, 0, 0, 0);
}
