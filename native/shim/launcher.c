// The interpreter of the launchers that `kuntur link` writes. A `#!` line can name only one Node.js, which an upgrade may
// remove, and a shell in its place would alter the environment that `getenv` copies.
#include "launcher.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// Replaces the first word with this Node.js or, if it is gone, with the agent's, which a job is told of, or the one on the PATH.
static int run_node(char *node, char **words) {
  execv(words[0] = node, words);
  if ((words[0] = getenv("_KUNTUR_NODE"))) execv(words[0], words);
  execvp(words[0] = "node", words);
  fprintf(stderr, "ERROR: %s is gone, and there is no node on the PATH. To fix: add Node.js to the PATH\n", node);
  return 127;
}

// The words are this program, "node", the launcher and its arguments. The launcher's second line is "// FLAG PATH", with a
// flag for Node.js and the Node.js to try first. A queued job has no launcher, and gives FLAG and PATH before its script.
int start_node(char **words) {
  if (words[2][0] == '-' && words[3]) {
    char *given = words[3];
    words[3] = words[2];
    return run_node(given, words + 2);
  }
  char flag[128], node[PATH_MAX];
  FILE *launcher = fopen(words[2], "re");
  if (!launcher || fscanf(launcher, "%*[^\n] // %127s %4095[^\n]", flag, node) != 2) {
    fprintf(stderr, "ERROR: cannot read the launcher %s. To fix: run kuntur link again\n", words[2]);
    return 126;
  }
  words[1] = flag;
  return run_node(node, words);
}
