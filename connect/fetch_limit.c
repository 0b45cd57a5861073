/* Limits what one fetch unpacks to. build.rs compiles this in place of librdkafka's reader.
 *
 * A fetch's own limits count compressed bytes, so 2 MiB can become gigabytes. Here the reader stops
 * between two batches, just as it does where a broker has cut its answer short. The next fetch asks
 * for the rest. Any client of the process that has librdkafka's defaults gets a limit of 400 MiB. */

#include "rd.h"
#include "rdkafka_int.h"
#include "rdkafka_msgset.h"
#include "rdkafka_partition.h"

/* Times `fetch.max.bytes`. What is cut off is fetched again, and is at most an eighth of what was kept. */
#define GROWTH 8

/* Each broker has a thread, which reads one answer at a time. */
static RD_TLS int32_t current_request;
static RD_TLS int64_t held;

/* A record keeps alive the whole answer or unpacked batch that it lies in. */
static rd_kafka_op_t *counted(rd_kafka_op_t *record) {
    rd_kafka_buf_t *home = record->rko_u.fetch.rkbuf;
    /* Only requests use this field, so it is free to mark what has been counted. */
    size_t size = home->rkbuf_retries++ ? 0 : sizeof(*home) + rd_buf_len(&home->rkbuf_buf);
    held += size + offsetof(rd_kafka_op_t, rko_u) + sizeof(record->rko_u.fetch);
    /* The queue's limit counts only payloads. A quarter bounds the rest, and keeps most of the read-ahead. */
    record->rko_len += size / 4;
    return record;
}

static rd_bool_t has_room(const rd_kafka_toppar_t *partition, const rd_kafka_q_t *destination) {
    /* Other destinations are for share groups and the inside of old messages, which must be read whole. */
    return destination != partition->rktp_fetchq ||
           held < GROWTH * (int64_t)partition->rktp_rkt->rkt_rk->rk_conf.fetch_max_bytes;
}

#define rd_kafka_msgset_parse oncebox_parse_while_there_is_room
#include "edited_msgset_reader.c"
#undef rd_kafka_msgset_parse

rd_kafka_resp_err_t rd_kafka_msgset_parse(rd_kafka_buf_t *answer, rd_kafka_buf_t *request,
                                          rd_kafka_toppar_t *partition,
                                          rd_kafka_aborted_txns_t *aborted,
                                          const struct rd_kafka_toppar_ver *version) {
    if (current_request != request->rkbuf_corrid) {
        current_request = request->rkbuf_corrid;
        held = 0;
    }
    if (!has_room(partition, partition->rktp_fetchq)) {
        /* The reader would take the lack of records for a batch that is too large to fetch. */
        rd_slice_read(&answer->rkbuf_reader, NULL, rd_slice_remains(&answer->rkbuf_reader));
        return RD_KAFKA_RESP_ERR_NO_ERROR;
    }
    int64_t before = held;
    rd_kafka_resp_err_t error =
        oncebox_parse_while_there_is_room(answer, request, partition, aborted, version);
    if (held > before) {
        /* After a full queue, a fetch asks in this list's order. The first would starve the others. */
        rd_kafka_broker_t *broker = partition->rktp_broker;
        rd_kafka_broker_lock(broker);
        TAILQ_REMOVE(&broker->rkb_toppars, partition, rktp_rkblink);
        TAILQ_INSERT_TAIL(&broker->rkb_toppars, partition, rktp_rkblink);
        rd_kafka_broker_unlock(broker);
    }
    return error;
}
