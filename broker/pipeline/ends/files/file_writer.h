/* A thread that adds messages to a set of files, one at a time. Nothing here waits for it. */
#ifndef MC_BROKER_PIPELINE_ENDS_FILES_FILE_WRITER_H
#define MC_BROKER_PIPELINE_ENDS_FILES_FILE_WRITER_H

#include "broker/pipeline/ends/files/file_set.h"

typedef struct mc_file_writer mc_file_writer;

/* Takes the set. */
mc_status mc_file_writer_new(mc_file_set **set, mc_file_writer **out, mc_error *err);

/* The thread finishes any message that it has, and then closes the files. */
void mc_file_writer_destroy(mc_file_writer **writer);

/* Readable from the end of a write until mc_file_writer_acknowledge. */
int mc_file_writer_fd(const mc_file_writer *writer);
void mc_file_writer_acknowledge(mc_file_writer *writer);

/* Takes the message, whose first frame is the file's name, terminated. No write may be running. */
void mc_file_writer_start(mc_file_writer *writer, mc_msg *message, mc_existing_file existing);

/* False while a write is running. Otherwise `outcome` is that of the last one. */
bool mc_file_writer_is_done(mc_file_writer *writer, mc_error *outcome);

#endif
