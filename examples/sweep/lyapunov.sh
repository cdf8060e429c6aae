#!/bin/sh
# Prints r and the map's Lyapunov exponent there, which is positive where the map is chaotic.
exec awk -v r="$1" 'BEGIN {
  x = 0.3
  for (step = 0; step < 20000; step++) {
    x = r * x * (1 - x)
    slope = r * (1 - 2 * x)
    sum += log(slope * slope + 1e-300) / 2
  }
  printf "%s %.4f\n", r, sum / step
}'
