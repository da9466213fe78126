// A QEMU plugin that counts the instructions executed at LIBRARY and above, which leaves out the
// runner's own. The count is the first word of the file whose descriptor is given as `fd=N`.
//
// Distributions do not ship QEMU's header, so the few functions in use are declared here.

typedef __UINT64_TYPE__ u64;
struct block;

void qemu_plugin_register_vcpu_tb_trans_cb(u64 id, void (*)(u64, struct block *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *, void (*)(unsigned, void *), int, void *);
u64 qemu_plugin_tb_n_insns(const struct block *);
u64 qemu_plugin_tb_vaddr(const struct block *);
void *mmap(void *, unsigned long, int, int, int, long);
int atoi(const char *);

enum { READ_WRITE = 3, SHARED = 1, NO_REGISTERS = 0 };

int qemu_plugin_version = PLUGIN_VERSION;
static u64 *count;

static void executed(unsigned cpu, void *instructions) { *count += (u64)instructions; }

static void translated(u64 id, struct block *block) {
  void *instructions = (void *)qemu_plugin_tb_n_insns(block);
  if (qemu_plugin_tb_vaddr(block) >= LIBRARY)
    qemu_plugin_register_vcpu_tb_exec_cb(block, executed, NO_REGISTERS, instructions);
}

int qemu_plugin_install(u64 id, const void *info, int argc, char **argv) {
  count = mmap(0, sizeof *count, READ_WRITE, SHARED, atoi(argv[0] + sizeof "fd"), 0);
  qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
  return count == (void *)-1;
}
