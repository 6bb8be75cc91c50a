/* A program that is not Python. */
void briefly_hot(void);

int main(void) {
    for (int turn = 0; turn < 500; turn++) briefly_hot();
    return 0;
}
