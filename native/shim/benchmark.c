// Measures one core for a slot's Mips and KFlops. It takes the best of many short rounds by its own processor time, at
// the lowest priority, so that it neither slows a job nor is misled by one.
#include "shim.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#define TOTAL_SECONDS 0.02
#define ORDER 100
#define RECORDS 64
#define PASSES 400
// Puts the integer figure on the scale of Dhrystone MIPS. With it, this agreed with condor_mips on an AMD EPYC.
#define STEPS_PER_MIPS 14000.0

static volatile double sink;

static double seconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

// Solves a dense system by Gaussian elimination, as LINPACK does, and returns thousands of operations a second.
static double kflops_round(void) {
  static double rows[ORDER][ORDER + 1];
  uint32_t random = 1;
  for (int row = 0; row < ORDER; row++)
    for (int column = 0; column <= ORDER; column++) {
      random = random * 1664525 + 1013904223;
      // With a heavy diagonal no row needs to be swapped.
      rows[row][column] = (random >> 16) / 65536.0 + (row == column ? ORDER : 0);
    }
  double start = seconds();
  for (int pivot = 0; pivot < ORDER; pivot++)
    for (int row = pivot + 1; row < ORDER; row++) {
      double factor = rows[row][pivot] / rows[pivot][pivot];
      for (int column = pivot + 1; column <= ORDER; column++) rows[row][column] -= factor * rows[pivot][column];
    }
  for (int row = ORDER - 1; row >= 0; row--) {
    for (int column = row + 1; column < ORDER; column++) rows[row][ORDER] -= rows[row][column] * rows[column][ORDER];
    rows[row][ORDER] /= rows[row][row];
  }
  sink = rows[0][ORDER];
  return (2.0 / 3 * ORDER * ORDER * ORDER + 2.0 * ORDER * ORDER) / (seconds() - start) / 1000;
}

// Follows links, branches, multiplies and copies records, as ordinary integer code does.
static double mips_round(void) {
  static struct record {
    uint32_t next, value, tally[6];
  } records[RECORDS];
  for (uint32_t index = 0; index < RECORDS; index++) records[index] = (struct record){(5 * index + 1) % RECORDS, index, {0}};
  double start = seconds();
  uint32_t at = 0, sum = 0;
  for (uint32_t step = 0; step < PASSES * RECORDS; step++) {
    struct record copy = records[at];
    sum = step % 3 == 0 ? sum * 7 + copy.value : sum ^ (copy.value / 5);
    records[at].value = sum + copy.tally[step % 6];
    records[at].tally[step % 4] += step;
    at = copy.next;
  }
  sink = sum;
  return PASSES * RECORDS / (seconds() - start) / STEPS_PER_MIPS;
}

int run_benchmark(const char *name) {
  bool is_mips = strcmp(name, "mips") == 0;
  setpriority(PRIO_PROCESS, 0, 19);
  double best = 0;
  for (double end = seconds() + TOTAL_SECONDS; seconds() < end;) {
    double figure = is_mips ? mips_round() : kflops_round();
    if (isfinite(figure) && figure > best) best = figure;
  }
  // A clock that is too coarse gives no figure.
  return best > 0 && printf("%s = %.0f\n", is_mips ? "Mips" : "KFlops", best) > 0 ? 0 : 1;
}
