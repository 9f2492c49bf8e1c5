/* Each serving thread has one receipt. Its record may be left from an earlier request, whose number never
 * comes again. */
#include "fs/tree/receipt.h"

#include "gpu/base/list.h"

static struct receipt *inherited;
static _Thread_local struct {
    struct receipt *kept;
    struct receipt blank; /* stands in until the request has something to note */
} mine;

void receipt_begin(uint64_t request)
{
    mine.blank.request = request;
}

const struct receipt *receipt(void)
{
    return mine.kept && mine.kept->request == mine.blank.request ? mine.kept : &mine.blank;
}

struct receipt *receipt_amend(void)
{
    if (!mine.kept)
        mine.kept = NEW(struct receipt);
    struct receipt *kept = mine.kept;
    if (kept->request != mine.blank.request)
        *kept = (struct receipt){.id = kept->id, .request = mine.blank.request};
    if (!kept->id)
        kept->id = record_new(RECEIPT_RECORD, kept);
    record_touch(kept->id);
    return kept;
}

int64_t receipt_close(int64_t result)
{
    struct receipt *kept = receipt_amend();
    kept->closed = true;
    return kept->result = result;
}

void receipt_free(struct receipt *receipt)
{
    if (receipt)
        record_drop(&receipt->id);
    free(receipt);
}

void receipt_end(void)
{
    receipt_free(mine.kept);
    mine.kept = NULL;
}

struct receipt *receipt_inherit(uint64_t request)
{
    struct receipt *found;
    LL_SEARCH_SCALAR(inherited, found, request, request);
    if (found)
        LL_DELETE(inherited, found);
    else
        found = NEW(struct receipt);
    found->request = request;
    found->repeated = true;
    return found;
}

void receipt_adopt(struct receipt *receipt)
{
    mine.kept = receipt;
}

void receipts_drop_inherited(void)
{
    for (struct receipt *receipt; (receipt = inherited); receipt_free(receipt))
        inherited = receipt->next;
}

static int code_receipt(struct coder *coder, void *object)
{
    struct receipt *receipt = object;
    CODE(coder, receipt->request);
    CODE(coder, receipt->step);
    CODE(coder, receipt->node);
    CODE(coder, receipt->handle);
    CODE(coder, receipt->closed);
    CODE(coder, receipt->result);
    if (coder->reading) {
        receipt->id = coder->id;
        LL_PREPEND(inherited, receipt);
    }
    return 0;
}

const struct record_kind receipt_records = {RECEIPT_RECORD, sizeof(struct receipt), false, code_receipt,
                                            NULL};
