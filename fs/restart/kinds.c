/* Every kind of record. Each refers only to those above it, and work is taken up from the bottom. */
#include "fs/restart/restart.h"

#include "fs/control/names.h"
#include "fs/socket/member.h"
#include "fs/transfer/import.h"
#include "fs/tree/directory.h"
#include "fs/tree/receipt.h"
#include "gpu/data/edit.h"
#include "gpu/memory/pack.h"
#include "gpu/order/request_slot.h"
#include "gpu/worker/link.h"

const struct record_kind *const record_kinds[] = {
    &mount_records,
    /* Memory */
    &account_records,
    &region_records,
    &pack_records,
    &fault_records,
    &storage_records,
    /* Streams */
    &stream_records,
    &line_records,
    &mark_records,
    /* The tree */
    &node_records,
    &entry_records,
    &metadata_records,
    &graph_records,
    &name_records,
    &user_state_records,
    /* What clients have open */
    &import_records,
    &parts_records,
    &handle_records,
    &listing_records,
    &receipt_records,
    &listener_records,
    &client_records,
    &hold_records,
    &member_records,
    &allocation_records,
    /* Work under way. The old workers are dead first, and then the writes that were answered arrive. */
    &op_records,
    &upload_records,
    &worker_records,
    NULL,
};
