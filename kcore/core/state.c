/* The state that only software reads. The linker script places the rest. */
#include "state.h"

u32 commands_sent;
struct owner_box owner_box;
struct granted_box granted_box;
struct vms_box vms_box;
struct power_box power_box;
_Alignas(16) struct vcpus_box vcpus_box;
struct clock_box clock_box;
_Alignas(16) struct hosts_box hosts_box;
struct start_box start_box;
struct reply_box reply_box;
struct plain_box plain_box;
struct sealed_box sealed_box;
struct token_box token_box;
