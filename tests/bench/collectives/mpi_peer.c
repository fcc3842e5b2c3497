/* Open MPI's side of run.py. For each line `ELEMENTS REPEATS` it sums that many float32 on all
 * ranks, and prints the mean time of one MPI_Allreduce in microseconds. Between lines every rank
 * sleeps on a FIFO of its own, PREFIX-RANK, as waiting inside MPI would spin. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_ELEMENTS = 4 << 20 };

static float x[MOST_ELEMENTS], total[MOST_ELEMENTS];

static double time_us(int elements, int repeats) {
    MPI_Barrier(MPI_COMM_WORLD);
    double started = MPI_Wtime();
    for (int i = 0; i < repeats; i++)
        MPI_Allreduce(x, total, elements, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    return (MPI_Wtime() - started) / repeats * 1e6;
}

int main(int argc, char **argv) {
    int rank, ranks;
    char path[4096], line[64];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    snprintf(path, sizeof path, "%s-%d", argv[1], rank);
    FILE *orders = fopen(path, "r");
    for (int i = 0; i < MOST_ELEMENTS; i++)
        x[i] = (float)(i % 1000);
    while (orders && fgets(line, sizeof line, orders)) {
        char *rest;
        int elements = (int)strtol(line, &rest, 10), repeats = (int)strtol(rest, NULL, 10);
        double us = time_us(elements, repeats);
        if (total[elements - 1] != x[elements - 1] * (float)ranks)
            MPI_Abort(MPI_COMM_WORLD, 1);
        if (rank == 0)
            printf("%f\n", us);
        fflush(stdout);
    }
    return MPI_Finalize();
}
