/* GNU Radio's polymorphic types (PMTs), as plain values.
 *
 *     PMT                                  read as             which is written as
 *     true, false, nil                     the same            the same
 *     symbol                               text, or bytes      symbol
 *     int32, int64, uint64                 an integer          the first of these that holds it
 *     real                                 a float             real
 *     dict whose keys are symbols          a map               dict
 *     tuple, vector, typed vector, pair    a list              tuple
 *     complex                              [real, imaginary]   tuple
 */
#ifndef MC_BROKER_PIPELINE_FORMATS_PARTS_PMT_H
#define MC_BROKER_PIPELINE_FORMATS_PARTS_PMT_H

#include "codec/value/value.h"

/* Reads the PMT at *at, and moves *at past it. The result borrows nothing from the bytes, and has
 * at most two values for each of them. */
mc_status mc_pmt_read(mc_arena *arena, mc_bytes bytes, size_t *at, mc_value *out, mc_error *err);

/* Without `data` it only counts the bytes. With it, there must be room for them. */
typedef struct {
    uint8_t *data;
    size_t size;
} mc_pmt_writer;

/* Fails with MC_UNSUPPORTED on a tensor, or on text of 64 KiB or more. */
mc_status mc_pmt_write(mc_pmt_writer *to, mc_value value, mc_error *err);

#endif
