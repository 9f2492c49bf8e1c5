/* The numbers that one release leaves for the next, in a live mount's records and slots and on the keeper's
 * line. This fails to compile if one moves. A name may change, and a new number gets a line. */
#include "fs/control/names.h"
#include "fs/formats/picture.h"
#include "fs/transfer/formats.h"
#include "fs/transfer/import.h"
#include "gpu/memory/slot.h"
#include "gpu/order/use.h"
#include "gpu/records/record.h"
#include "gpu/shape/form.h"
#include "keeper/keeper.h"

#include <assert.h>

#define FIXED(name, number) static_assert((name) == (number), #name " is stored, and must stay " #number)

/* Types */
FIXED(U8, 0);
FIXED(I8, 1);
FIXED(U16, 2);
FIXED(I16, 3);
FIXED(U32, 4);
FIXED(I32, 5);
FIXED(U64, 6);
FIXED(I64, 7);
FIXED(F16, 8);
FIXED(BF16, 9);
FIXED(F32, 10);
FIXED(F64, 11);
FIXED(BOOL, 12);
FIXED(C64, 13);
FIXED(C128, 14);
FIXED(F8E4M3, 15);
FIXED(F8E5M2, 16);
FIXED(F8E4M3Z, 17);
FIXED(F8E5M2Z, 18);
FIXED(F8E8M0, 19);
FIXED(F6E2M3, 20);
FIXED(F6E3M2, 21);
FIXED(F4E2M1, 22);

/* Layouts */
FIXED(LINEAR, 0);
FIXED(PITCHED, 1);
FIXED(ARRAY, 2);

/* Kinds of record */
FIXED(MOUNT_RECORD, 1);
FIXED(ACCOUNT_RECORD, 2);
FIXED(REGION_RECORD, 3);
FIXED(PACK_RECORD, 4);
FIXED(FAULT_RECORD, 5);
FIXED(STORAGE_RECORD, 6);
FIXED(STREAM_RECORD, 7);
FIXED(LINE_RECORD, 8);
FIXED(MARK_RECORD, 9);
FIXED(OP_RECORD, 10);
FIXED(UPLOAD_RECORD, 11);
FIXED(WORKER_RECORD, 12);
FIXED(NODE_RECORD, 13);
FIXED(ENTRY_RECORD, 14);
FIXED(METADATA_RECORD, 15);
FIXED(GRAPH_RECORD, 16);
FIXED(NAME_RECORD, 17);
FIXED(USER_STATE_RECORD, 18);
FIXED(HANDLE_RECORD, 19);
FIXED(LISTING_RECORD, 20);
FIXED(NOTICE_RECORD, 21);
FIXED(RECEIPT_RECORD, 22);
FIXED(LISTENER_RECORD, 23);
FIXED(CLIENT_RECORD, 24);
FIXED(HOLD_RECORD, 25);
FIXED(IMPORT_RECORD, 26);
FIXED(PARTS_RECORD, 27);
FIXED(MEMBER_RECORD, 28);
FIXED(ALLOCATION_RECORD, 29);

/* How an op uses a storage */
FIXED(ORDER_ONLY, 0);
FIXED(READ, 1);
FIXED(WRITE, 2);
FIXED(UPDATE, 3);

/* What a name stands for */
FIXED(EVENT, 0);
FIXED(GRAPH, 1);

/* What drew an open picture */
FIXED(ANY_ENCODER, 0);
FIXED(THREAD_ENCODER, 1);
FIXED(DEVICE_ENCODER, 2);

/* The stages of an import */
FIXED(IN_HEADER, 0);
FIXED(IN_BODY, 1);
FIXED(INSTALLED, 2);

/* What a stamp says was imported */
FIXED(NO_IMPORT, 0);
FIXED(IMPORT_BYTES, 1);
FIXED(IMPORT_NPY, 2);
FIXED(IMPORT_SAFETENSORS, 3);
FIXED(IMPORT_TREE, 4);
FIXED(IMPORT_RESTORE, 5);
FIXED(IMPORT_PNG, 6);
FIXED(IMPORT_TIFF, 7);
FIXED(IMPORT_JPEG, 8);
FIXED(IMPORT_NPZ, 9);
FIXED(IMPORT_TEXT, 10);
FIXED(IMPORT_ARRAY, 11);
FIXED(IMPORT_HDF5, 12);
FIXED(IMPORT_CSV, 13);
FIXED(IMPORT_TSV, 14);

/* The keeper's descriptors */
FIXED(KEEPER_LINE, 3);
FIXED(KEPT_RECORDS, 4);
FIXED(KEPT_SLOTS, 5);
FIXED(KEPT_DEVICE, 6);
FIXED(KEPT_PROGRAM, 7);
FIXED(KEPT_FIRST, 16);
FIXED(KEEPER_SERVING, -1);

/* The keeper's messages */
FIXED(TO_KEEPER_HOLD, 1);
FIXED(TO_KEEPER_DROP, 2);
FIXED(TO_KEEPER_READY, 3);
FIXED(TO_SERVER_GO, 4);
FIXED(TO_KEEPER_FAILED, 5);
FIXED(TO_KEEPER_REPLACE, 6);
FIXED(TO_SERVER_STAY, 7);
FIXED(TO_KEEPER_END, 8);

/* Sizes */
FIXED(sizeof(struct keeper_message), 512);
FIXED(sizeof(struct gpufs_origin), 16);
FIXED(GRANULE, 2097152);
FIXED(SLOT_PAYLOAD, 1048576);
FIXED(SLOT_MARGIN, 4096);

int main(void)
{
    return 0;
}
