// Stops until a probe is attached, and then prints the seconds that argv[1] calls of `target` take.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// Without optimisation it starts with `push rbp`.
void target(void) {}

int main(int argc, char **argv) {
    raise(SIGSTOP);
    clock_t start = clock();
    for (int left = atoi(argv[1]); left > 0; left--) target();
    fprintf(stderr, "%f\n", (double)(clock() - start) / CLOCKS_PER_SEC);
}
