/* A stand-in for libnvidia-ml.so.1, so that tests drive the real nvidia-ml-py.
 *
 * It answers from the file that STANDIN_NVML names: one "key value" a line, such as "0.width 16" for GPU 0.
 * A key that is absent is not supported. A value may also be "!N" (fail with error N), "hang", "crash", "slow",
 * or "late" (0 the first time, then 1). The key "0.all" stands for every query of GPU 0. MIG device M of GPU G is GPU 100 * (G + 1) + M.
 */
#include <search.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, UNSIGNED_LONG_LONG = 3 };
typedef unsigned long long u64;
typedef void *device;

#define NUMBER(handle) ((int)(intptr_t)(handle) - 1)
#define HANDLE(number) ((device)(intptr_t)((number) + 1))

static void load(void) {
    static struct stat last;
    struct stat now;
    char key[64], value[1024];
    if (stat(getenv("STANDIN_NVML"), &now) || (now.st_ino == last.st_ino && now.st_mtim.tv_nsec == last.st_mtim.tv_nsec))
        return;
    if (last.st_ino) hdestroy();
    last = now;
    hcreate(8192);
    FILE *file = fopen(getenv("STANDIN_NVML"), "r");
    while (fscanf(file, "%63s %1023[^\n]", key, value) == 2) hsearch((ENTRY){strdup(key), strdup(value)}, ENTER);
    fclose(file);
}

static const char *find(int gpu, const char *name) {
    char key[64];
    if (gpu < 0) snprintf(key, sizeof key, "%s", name);
    else snprintf(key, sizeof key, "%d.%s", gpu, name);
    ENTRY *entry = hsearch((ENTRY){key, NULL}, FIND);
    return entry ? entry->data : NULL;
}

static int ask(int gpu, const char *name, const char **value) {
    if (!(*value = find(gpu, "all")) && !(*value = find(gpu, name))) return NOT_SUPPORTED;
    while (!strcmp(*value, "hang")) pause();
    if (!strcmp(*value, "crash")) abort();
    if (!strcmp(*value, "slow")) usleep(500000);
    static int asked_late;
    if (!strcmp(*value, "late")) *value = asked_late++ ? "1" : "0";
    return **value == '!' ? atoi(*value + 1) : SUCCESS;
}

#define ASK(gpu, name) const char *value; int error = ask(gpu, name, &value); if (error) return error
#define UNSIGNED(function, name) \
    int function(device handle, unsigned *out) { ASK(NUMBER(handle), name); *out = atoi(value); return SUCCESS; }
#define TEXT(function, name) \
    int function(device handle, char *out, unsigned size) { \
        ASK(NUMBER(handle), name); snprintf(out, size, "%s", value); return SUCCESS; }

int nvmlInitWithFlags(unsigned flags) {
    char path[4096];
    (void)flags;
    snprintf(path, sizeof path, "%s.inits", getenv("STANDIN_NVML"));
    FILE *inits = fopen(path, "a");
    fprintf(inits, "%d\n", getpid());
    fclose(inits);
    load();
    ASK(-1, "init");
    return SUCCESS;
}
int nvmlShutdown(void) { return SUCCESS; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "580.0"); return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *out) { load(); ASK(-1, "count"); *out = atoi(value); return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, device *out) { ASK(index, "open"); *out = HANDLE(index); return SUCCESS; }

TEXT(nvmlDeviceGetUUID, "uuid")
TEXT(nvmlDeviceGetName, "model")
UNSIGNED(nvmlDeviceGetMinorNumber, "minor")
UNSIGNED(nvmlDeviceGetCurrPcieLinkWidth, "width")
UNSIGNED(nvmlDeviceGetMaxPcieLinkWidth, "max_width")
UNSIGNED(nvmlDeviceGetMaxMigDeviceCount, "mig_slots")
UNSIGNED(nvmlDeviceGetGpuInstanceId, "gpu_instance")
UNSIGNED(nvmlDeviceGetComputeInstanceId, "compute_instance")
UNSIGNED(nvmlDeviceGetNumaNodeId, "numa")

int nvmlDeviceGetMigMode(device handle, unsigned *current, unsigned *pending) {
    ASK(NUMBER(handle), "mig");
    *current = *pending = atoi(value);
    return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(device handle, unsigned slot, device *out) {
    int number = 100 * (NUMBER(handle) + 1) + slot;
    *out = HANDLE(number);
    return find(number, "uuid") ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetPciInfo_v3(device handle, void *out) {
    struct { char legacy[16]; unsigned domain, bus, slot; } *pci = out;
    ASK(NUMBER(handle), "address");
    sscanf(value, "%x:%x:%x", &pci->domain, &pci->bus, &pci->slot);
    return SUCCESS;
}

int nvmlDeviceGetFieldValues(device handle, int count, void *out) {
    struct { uint32_t field, scope; int64_t time, latency; int type, error; u64 value; } *items = out;
    ASK(NUMBER(handle), "fields");
    for (int i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "field%u.%u", items[i].field, items[i].scope);
        items[i].type = UNSIGNED_LONG_LONG;
        items[i].error = ask(NUMBER(handle), name, &value);
        items[i].value = items[i].error ? 0xdead : strtoull(value, NULL, 0);
    }
    return SUCCESS;
}

int nvmlDeviceGetNvLinkState(device handle, unsigned link, unsigned *out) {
    char name[32];
    snprintf(name, sizeof name, "link%u", link);
    ASK(NUMBER(handle), name);
    *out = atoi(value);
    return SUCCESS;
}

int nvmlDeviceGetCurrentClocksEventReasons(device handle, u64 *out) {
    ASK(NUMBER(handle), "clock_reasons");
    *out = strtoull(value, NULL, 0);
    return SUCCESS;
}

int nvmlDeviceGetSramEccErrorStatus(device handle, void *out) {
    struct { unsigned version; u64 counts[11]; unsigned exceeded; } *status = out;
    ASK(NUMBER(handle), "sram");
    status->exceeded = atoi(value);
    return SUCCESS;
}

int nvmlDeviceGetRepairStatus(device handle, unsigned *out) {
    ASK(NUMBER(handle), "repair");
    out[1] = atoi(value);
    return SUCCESS;
}

int nvmlDeviceGetGpuFabricInfoV(device handle, void *out) {
    struct { unsigned version; char cluster[16]; int status; unsigned clique; char state; unsigned mask; char health; } *info = out;
    int state, health;
    ASK(NUMBER(handle), "fabric");
    sscanf(value, "%d %d %d", &state, &info->status, &health);
    info->state = state;
    if (info->version >> 24 == 3) info->health = health;
    return SUCCESS;
}

int nvmlDeviceGetGpuFabricInfo(device handle, void *out) {
    struct { char cluster[16]; int status; unsigned clique; char state; } *info = out;
    ASK(NUMBER(handle), "old_fabric_state");
    info->state = atoi(value);
    return SUCCESS;
}

/* Version 1 counts the driver's reserve as used. */
int nvmlDeviceGetMemoryInfo(device handle, u64 *out) {
    ASK(NUMBER(handle), "used_mib");
    out[2] = (strtoull(value, NULL, 0) + 2000) << 20;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(device handle, u64 *out) {
    ASK(NUMBER(handle), "used_mib");
    out[4] = strtoull(value, NULL, 0) << 20;
    return SUCCESS;
}

static int is_alive(unsigned pid) {
    char path[32], state = 'Z';
    snprintf(path, sizeof path, "/proc/%u/stat", pid);
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    int matched = fscanf(file, "%*d (%*[^)]) %c", &state);
    fclose(file);
    return matched == 1 && state != 'Z';
}

/* Items are PID or PID:GI:CI, listed while the process lives, or for ever with a + in front. */
static int list(device handle, const char *name, unsigned *count, void *out) {
    struct { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; } *items = out;
    unsigned found = 0;
    char words[1024];
    load();
    ASK(NUMBER(handle), name);
    snprintf(words, sizeof words, "%s", value);
    for (char *word = strtok(words, " "); word; word = strtok(NULL, " ")) {
        unsigned pid, gpu_instance = -1, compute_instance = -1;
        if (sscanf(word, "%u:%u:%u", &pid, &gpu_instance, &compute_instance) < 1 || (*word != '+' && !is_alive(pid)))
            continue;
        if (items && found < *count) {
            items[found].pid = pid;
            items[found].gpu_instance = gpu_instance;
            items[found].compute_instance = compute_instance;
        }
        found++;
    }
    error = found > *count ? INSUFFICIENT_SIZE : SUCCESS;
    *count = found;
    return error;
}

int nvmlDeviceGetComputeRunningProcesses_v3(device h, unsigned *n, void *out) { return list(h, "compute", n, out); }
int nvmlDeviceGetGraphicsRunningProcesses_v3(device h, unsigned *n, void *out) { return list(h, "graphics", n, out); }
int nvmlDeviceGetMPSComputeRunningProcesses_v3(device h, unsigned *n, void *out) { return list(h, "mps", n, out); }
