/* A stand-in for libdcmi.so, with what Huawei's device plugin needs of a server with eight 910B chips.
 *
 * Chip N is alone on card N, and has the address 198.51.100.(N + 1). It reports a fault that calls for its
 * separation once the file /run/fault-N exists. The plugin polls for that, since nothing here sends events.
 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef unsigned int uint;

enum { SUCCESS = 0, NOT_SUPPORTED = -8255, CHIPS = 8, MEMORY_MIB = 65536, CRITICAL = 3, ABOUT_CHIP = 12, SUPER_POD = 1 };
static const uint SEPARATE_CHIP = 0x80E3A201;

typedef struct { char type[32], name[32], version[32]; uint cores; char full_name[32]; } ChipInfo;

static int has_fault(int card) {
    char path[32];
    snprintf(path, sizeof path, "/run/fault-%d", card);
    return access(path, F_OK) == 0;
}

int dcmi_init(void) { return SUCCESS; }

int dcmi_get_card_list(int *count, int *cards, int room) {
    for (*count = 0; *count < CHIPS && *count < room; ++*count) cards[*count] = *count;
    return SUCCESS;
}

int dcmi_get_device_num_in_card(int card, int *count) { *count = 1; return SUCCESS; }
int dcmi_get_device_logic_id(int *logical, int card, int chip) { *logical = card; return SUCCESS; }
int dcmi_get_device_phyid_from_logicid(uint logical, uint *physical) { *physical = logical; return SUCCESS; }
int dcmi_get_device_logicid_from_phyid(uint physical, uint *logical) { *logical = physical; return SUCCESS; }
int dcmi_get_card_id_device_id_from_logicid(int *card, int *chip, uint logical) {
    *card = logical, *chip = 0;
    return SUCCESS;
}

int dcmi_get_device_chip_info_v2(int card, int chip, ChipInfo *info) {
    *info = (ChipInfo){"Ascend", "910B3", "V1", 20, ""};
    return SUCCESS;
}

/* These two fill the first field of a structure that the caller has zeroed. */
int dcmi_get_device_board_info(int card, int chip, uint *board) { *board = 0x30; return SUCCESS; }
int dcmi_get_device_hbm_info(int card, int chip, unsigned long long *mib) { *mib = MEMORY_MIB; return SUCCESS; }

int dcmi_get_device_ip(int card, int chip, int port_type, int port, unsigned char *address, void *mask) {
    memcpy(address, (unsigned char[]){198, 51, 100, card + 1}, 4);
    return SUCCESS;
}

int dcmi_get_device_health(int card, int chip, uint *health) {
    *health = has_fault(card) ? CRITICAL : 0;
    return SUCCESS;
}

int dcmi_get_device_errorcode_v2(int card, int chip, int *count, uint *codes, uint room) {
    *count = has_fault(card);
    codes[0] = *count ? SEPARATE_CHIP : 0;
    return SUCCESS;
}

int dcmi_get_device_network_health(int card, int chip, int *result) { *result = 0; return SUCCESS; }
int dcmi_get_device_type(int card, int chip, int *type) { *type = 0; return SUCCESS; }

/* It answers one question: the chip's own id, and that its SuperPoD's scale, id and server index are unknown. */
int dcmi_get_device_info(int card, int chip, int topic, uint question, uint *answer, uint *size) {
    if (topic != ABOUT_CHIP || question != SUPER_POD) return NOT_SUPPORTED;
    memcpy(answer, (uint[]){100 + card, -1, -1, -1}, 4 * sizeof(uint));
    return SUCCESS;
}
