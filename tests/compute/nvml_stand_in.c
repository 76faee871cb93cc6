/* Stands in for libnvidia-ml.so.1 and libcuda.so.1, with the structures that nvidia-ml-py declares.
   STAND_IN_GPUS names a file with a line for each device:
   uuid name total free load pid held parent cuda_ordinal      (parent is -1 for a card) */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, INVALID = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, NO_DRIVER = 9, LOST = 15 };
typedef unsigned long long bytes;
typedef struct { char uuid[96], name[96]; bytes total, free, held; int load, pid, parent, ordinal; } Device;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } Pci;
typedef struct { unsigned pid; bytes memory; unsigned instance, compute; } Process;

static Device devices[32];
static int count;

int nvmlInitWithFlags(unsigned flags) {
    const char *path = getenv("STAND_IN_GPUS");
    FILE *file = path ? fopen(path, "r") : NULL;
    if (!file) return NO_DRIVER;
    Device *d = devices;
    while (fscanf(file, "%95s %95s %llu %llu %d %d %llu %d %d", d->uuid, d->name, &d->total,
                  &d->free, &d->load, &d->pid, &d->held, &d->parent, &d->ordinal) == 9) d++;
    count = d - devices;
    fclose(file);
    return OK;
}
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "error"; }

static Device *child(int parent, unsigned index) {
    for (int i = 0; i < count; i++)
        if (devices[i].parent == parent && index-- == 0) return &devices[i];
    return NULL;
}
int nvmlDeviceGetCount_v2(unsigned *n) { for (*n = 0; child(-1, *n); ++*n) {} return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **out) {
    return !(*out = child(-1, index)) ? INVALID : (*out)->total ? OK : LOST;
}
int nvmlDeviceGetHandleByUUID(const char *uuid, Device **out) {
    for (*out = devices; *out < devices + count; ++*out)
        if (!strcmp((*out)->uuid, uuid)) return OK;
    return NOT_FOUND;
}
int nvmlDeviceIsMigDeviceHandle(Device *d, unsigned *out) { *out = d->parent >= 0; return OK; }
int nvmlDeviceGetMigMode(Device *d, unsigned *now, unsigned *pending) {
    *now = *pending = 1;
    return child(d - devices, 0) ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetMaxMigDeviceCount(Device *d, unsigned *n) { *n = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Device *d, unsigned index, Device **out) {
    return (*out = child(d - devices, index)) ? OK : NOT_FOUND;
}
int nvmlDeviceGetUUID(Device *d, char *out, unsigned size) { strncpy(out, d->uuid, size); return OK; }
int nvmlDeviceGetName(Device *d, char *out, unsigned size) { strncpy(out, d->name, size); return OK; }
int nvmlDeviceGetMemoryInfo(Device *d, bytes *out) {
    out[0] = d->total, out[1] = d->free, out[2] = d->total - d->free;
    return OK;
}
int nvmlDeviceGetUtilizationRates(Device *d, unsigned *out) {
    out[0] = out[1] = d->load;
    return d->parent < 0 ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetPciInfo_v3(Device *d, Pci *out) {
    sprintf(out->bus_id, "00000000:%02X:00.0", (unsigned)(d - devices));
    return OK;
}
int nvmlDeviceGetComputeRunningProcesses_v3(Device *d, unsigned *n, Process *out) {
    const char *second = getenv("STAND_IN_SECOND_PID");
    *n = d->pid ? 1 + !!second : 0;
    if (*n && !out) return TOO_SMALL;
    if (*n) *out = (Process){d->pid, d->held};
    if (*n > 1) out[1] = (Process){atoi(second), 2000000000};
    return OK;
}

int cuInit(unsigned flags) { return nvmlInitWithFlags(flags); }
int cuDeviceGetCount(int *n) { return nvmlDeviceGetCount_v2((unsigned *)n); }
int cuDeviceGet(int *out, int ordinal) {
    for (*out = 0; *out < count; ++*out)
        if (devices[*out].parent < 0 && devices[*out].ordinal == ordinal) return OK;
    return INVALID;
}
int cuDeviceGetUuid(unsigned char *out, int device) {
    for (const char *text = devices[device].uuid + 4; *text; text += 2) {
        if (*text == '-') text++;
        sscanf(text, "%2hhx", out++);
    }
    return OK;
}
