/* Hosts, or with a code joins, and the two sides exchange a message.
 *
 *     cc hello.c -o hello $(pkg-config --cflags --libs punch)
 *     ./hello URL
 *     ./hello URL CODE
 */
#include "frame.h"

int main(int argc, char **argv) {
    static char data[PUNCH_MAX_EVENT];
    punch_config config = {.size = sizeof config, .game = "hello"};
    punch_event event = {.size = sizeof event};
    punch_handle endpoint, started;
    int status = -1;

    if (argc < 2) {
        fputs("usage: hello URL [CODE]\n", stderr);
        return 2;
    }
    check(punch_endpoint_open(argv[1], &config, &endpoint));
    check(argc > 2 ? punch_join(endpoint, argv[2], NULL, &started) : punch_host(endpoint, NULL, &started));

    for (; status < 0; next_frame()) {
        while (status < 0 && check(punch_poll(endpoint, &event, data, sizeof data))) {
            switch (event.type) {
            case PUNCH_EVENT_HOSTING:
                printf("join with %s\n", data);
                break;
            case PUNCH_EVENT_CONNECTED:
                punch_send(event.source, "hello", 5, PUNCH_RELIABLE); /* if this fails, ENDED says why */
                break;
            case PUNCH_EVENT_MESSAGE:
                printf("the peer says \"%s\"\n", printable(data, event.length));
                status = 0;
                break;
            case PUNCH_EVENT_ENDED:
                fprintf(stderr, "%s\n", data);
                status = 1;
                break;
            }
        }
    }
    punch_close(endpoint, NULL);
    punch_finish(3000); /* delivers what is still on its way */
    return status;
}
