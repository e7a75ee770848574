/* What main.c needs of a board. On yours, the vendor's start-up code and a UART do this. */
void print(const char *text);
