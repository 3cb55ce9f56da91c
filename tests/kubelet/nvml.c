/* A stand-in for libnvidia-ml.so.1, with what the device plugins of HAMi and Volcano call.
 *
 * NVML_CARDS lists the cards' UUIDs with commas, NVML_MEMORY_MIB is the size of each, and NVML_MODEL their name.
 * A card reports Xid 79, "fallen off the bus", once the file /run/xid-INDEX exists.
 * The UUID of a MIG instance says where it lies: MIG-<its card's UUID>/<first slice>/<slices>.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, TIMEOUT = 10, NO_RESOURCES = 23 };
enum { MAX_CARDS = 16, SLICES = 8, XID_EVENT = 8, FALLEN_OFF_THE_BUS = 79, POLL_MS = 50, CARVE_MS = 100 };

typedef unsigned int uint;
typedef unsigned long long u64;
typedef struct { uint start, size; } Placement;

/* One handle serves as a card, or as a GPU instance, its one compute instance and their MIG device. */
typedef struct Device {
    char uuid[96];
    uint index, mig_mode, reported;
    struct Device *card;
    uint profile, has_compute;
    Placement placement;
} Device;

typedef struct {
    uint id, p2p, slices, instances, multiprocessors, engines[5];
    u64 memory_mib;
} Profile;
typedef struct { Device *card; uint id, profile; Placement placement; } InstanceInfo;
typedef struct { Device *card, *instance; uint id, profile; Placement placement; } ComputeInfo;
typedef struct { char legacy_id[16]; uint domain, bus, device, ids[2]; char id[32]; } Pci;
typedef struct { Device *card; u64 type, data; uint instance, compute; } Event;

/* An A100's, by NVML's profile number: compute slices, memory slices, and how many fit on a card. */
static const struct { uint slices, size, count; } SHAPES[] = {{1, 1, 7}, {2, 2, 3}, {3, 4, 2}, {4, 4, 1}, {7, 8, 1}};

static Device cards[MAX_CARDS], instances[MAX_CARDS][SLICES];
static uint card_count;
static u64 memory_mib;

__attribute__((constructor)) static void read_cards(void) {
    memory_mib = atoll(getenv("NVML_MEMORY_MIB"));
    char *rest = strdup(getenv("NVML_CARDS"));
    for (char *uuid; card_count < MAX_CARDS && (uuid = strsep(&rest, ",")); card_count++) {
        snprintf(cards[card_count].uuid, sizeof cards->uuid, "%s", uuid);
        cards[card_count].index = card_count;
    }
}

#define GIVE(place, value) (*(place) = (value), SUCCESS)

static int give_text(char *place, uint size, const char *text) {
    snprintf(place, size, "%s", text);
    return SUCCESS;
}

/* The library and its cards */

int nvmlInit(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int code) { return code ? "refused by the stand-in for NVML" : "Success"; }
int nvmlSystemGetDriverVersion(char *text, uint size) { return give_text(text, size, "550.54.15"); }
int nvmlDeviceGetCount(uint *count) { return GIVE(count, card_count); }
int nvmlDeviceGetUUID(Device *device, char *text, uint size) { return give_text(text, size, device->uuid); }
int nvmlDeviceGetName(Device *card, char *text, uint size) { return give_text(text, size, getenv("NVML_MODEL")); }
int nvmlDeviceGetIndex(Device *card, uint *index) { return GIVE(index, card->index); }
int nvmlDeviceGetMinorNumber(Device *card, uint *minor) { return GIVE(minor, card->index); }

int nvmlDeviceGetHandleByIndex(uint index, Device **card) {
    return index < card_count ? GIVE(card, &cards[index]) : INVALID_ARGUMENT;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, Device **card) {
    for (uint index = 0; index < card_count; index++)
        if (!strcmp(cards[index].uuid, uuid)) return GIVE(card, &cards[index]);
    return NOT_FOUND;
}

int nvmlDeviceGetMemoryInfo(Device *card, u64 total_free_used[3]) {
    total_free_used[0] = total_free_used[1] = memory_mib << 20;
    return GIVE(&total_free_used[2], 0);
}

int nvmlDeviceGetPciInfo(Device *card, Pci *pci) {
    *pci = (Pci){.bus = 0xe0 + card->index};
    snprintf(pci->id, sizeof pci->id, "00000000:%02X:00.0", pci->bus);
    return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(Device *card, int *major, int *minor) {
    *major = 8;
    return GIVE(minor, 0);
}

int nvmlDeviceGetComputeRunningProcesses(Device *device, uint *count, void *found) { return GIVE(count, 0); }
int nvmlDeviceGetGraphicsRunningProcesses(Device *device, uint *count, void *found) { return GIVE(count, 0); }

/* Xid events */

int nvmlEventSetCreate(void **set) { return GIVE(set, cards); }
int nvmlEventSetFree(void *set) { return SUCCESS; }
int nvmlDeviceGetSupportedEventTypes(Device *card, u64 *types) { return GIVE(types, XID_EVENT); }
int nvmlDeviceRegisterEvents(Device *card, u64 types, void *set) { return SUCCESS; }

int nvmlEventSetWait(void *set, Event *event, uint timeout_ms) {
    for (uint waited_ms = 0; waited_ms < timeout_ms; waited_ms += POLL_MS, usleep(POLL_MS * 1000))
        for (Device *card = cards; card < cards + card_count; card++) {
            char file[32];
            snprintf(file, sizeof file, "/run/xid-%u", card->index);
            if (!card->reported && !access(file, F_OK)) {
                card->reported = 1;
                return GIVE(event, ((Event){card, XID_EVENT, FALLEN_OFF_THE_BUS, ~0u, ~0u}));
            }
        }
    return TIMEOUT;
}

/* MIG. An instance's id is its first slice, and it exists while it has a card. */

int nvmlDeviceGetMigMode(Device *card, uint *now, uint *pending) { return GIVE(now, *pending = card->mig_mode); }
int nvmlDeviceGetMaxMigDeviceCount(Device *card, uint *count) { return GIVE(count, SLICES); }
int nvmlDeviceIsMigDeviceHandle(Device *device, uint *is) { return GIVE(is, device->card != NULL); }
int nvmlDeviceGetGpuInstanceId(Device *instance, uint *id) { return GIVE(id, instance->placement.start); }

int nvmlDeviceSetMigMode(Device *card, uint mode, int *activation) {
    card->mig_mode = mode;
    return GIVE(activation, SUCCESS);
}

int nvmlDeviceGetGpuInstanceProfileInfo(Device *card, uint id, Profile *profile) {
    if (id >= sizeof SHAPES / sizeof *SHAPES) return NOT_SUPPORTED;
    uint slices = SHAPES[id].slices;
    u64 size_mib = (memory_mib / SLICES - 128) * SHAPES[id].size;
    return GIVE(profile, ((Profile){id, 0, slices, SHAPES[id].count, 14 * slices, {0}, size_mib}));
}

int nvmlDeviceGetGpuInstancePossiblePlacements(Device *card, uint id, Placement *places, uint *count) {
    for (uint each = 0; places && each < SHAPES[id].count; each++)
        places[each] = (Placement){each * SHAPES[id].size, SHAPES[id].size};
    return GIVE(count, SHAPES[id].count);
}

int nvmlDeviceCreateGpuInstanceWithPlacement(Device *card, uint profile, Placement *place, Device **made) {
    Device *row = instances[card->index];
    for (Device *other = row; other < row + SLICES; other++)
        if (other->card && other->placement.start < place->start + place->size &&
            place->start < other->placement.start + other->placement.size)
            return NO_RESOURCES;
    usleep(CARVE_MS * 1000);
    Device *instance = &row[place->start];
    *instance = (Device){.card = card, .profile = profile, .placement = *place};
    snprintf(instance->uuid, sizeof instance->uuid, "MIG-%.48s/%u/%u", card->uuid, place->start, place->size);
    return GIVE(made, instance);
}

int nvmlDeviceGetGpuInstanceById(Device *card, uint id, Device **found) {
    return id < SLICES && instances[card->index][id].card ? GIVE(found, &instances[card->index][id]) : NOT_FOUND;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device *card, uint index, Device **found) {
    return nvmlDeviceGetGpuInstanceById(card, index, found);
}

int nvmlDeviceGetGpuInstances(Device *card, uint profile, Device **found, uint *count) {
    *count = 0;
    for (Device *each = instances[card->index]; each < instances[card->index] + SLICES; each++)
        if (each->card && each->profile == profile) found[(*count)++] = each;
    return SUCCESS;
}

int nvmlGpuInstanceGetInfo(Device *it, InstanceInfo *info) {
    return GIVE(info, ((InstanceInfo){it->card, it->placement.start, it->profile, it->placement}));
}

int nvmlGpuInstanceDestroy(Device *instance) { return GIVE(&instance->card, NULL); }

int nvmlGpuInstanceGetComputeInstanceProfileInfo(Device *it, uint profile, uint engines, uint id_slices_count[3]) {
    if (profile != it->profile) return NOT_SUPPORTED;
    id_slices_count[0] = profile;
    id_slices_count[1] = SHAPES[profile].slices;
    return GIVE(&id_slices_count[2], 1);
}

int nvmlGpuInstanceCreateComputeInstance(Device *instance, uint profile, Device **made) {
    instance->has_compute = 1;
    return GIVE(made, instance);
}

int nvmlGpuInstanceGetComputeInstanceById(Device *instance, uint id, Device **found) {
    return instance->has_compute ? GIVE(found, instance) : NOT_FOUND;
}

int nvmlGpuInstanceGetComputeInstances(Device *instance, uint profile, Device **found, uint *count) {
    *found = instance;
    return GIVE(count, instance->has_compute);
}

int nvmlComputeInstanceGetInfo(Device *it, ComputeInfo *info) {
    return GIVE(info, ((ComputeInfo){it->card, it, 0, it->profile, {0, it->placement.size}}));
}

int nvmlComputeInstanceDestroy(Device *instance) { return GIVE(&instance->has_compute, 0); }
