/* Every stream format, in the order in which errors and docs/config-keys.md name them. */
#include "broker/pipeline/formats/format.h"

extern const mc_stream_format mc_pyzmq_format, mc_msgpack_numpy_format, mc_gnuradio_format,
    mc_karabo_format, mc_dectris_format, mc_bsread_format;

const mc_stream_format *const mc_stream_formats[] = {
    &mc_meshcast_format, &mc_pyzmq_format,    &mc_msgpack_numpy_format,
    &mc_raw_format,      &mc_gnuradio_format, &mc_karabo_format,
    &mc_dectris_format,  &mc_bsread_format,   &mc_frames_format,
};

const size_t mc_stream_format_count = MC_COUNT(mc_stream_formats);
