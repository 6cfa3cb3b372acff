/* With no arguments, lists the scenarios. With NAME URL DIRECTORY, runs one. */
#include "harness.h"

#include "connections.h"
#include "sessions.h"
#include "session_tunnel.h"
#include "tokens.h"
#include "transfers.h"

#define SCENARIO(name) {#name, name}

static const struct { const char *name; void (*run)(void); } scenarios[] = {
    SCENARIO(exchanges_messages), SCENARIO(sends_and_polls_batches), SCENARIO(closing_drops_a_waiting_event), SCENARIO(poll_ends_frame_during_flood),
    SCENARIO(rejects_bad_arguments), SCENARIO(calls_from_many_threads), SCENARIO(screens_joiners), SCENARIO(tunnels_udp), SCENARIO(tunnels_tcp_and_bans_player), SCENARIO(dedicated_server),
    SCENARIO(changes_lobby), SCENARIO(plays_rounds), SCENARIO(sends_and_migrates), SCENARIO(search_and_quick_match),
    SCENARIO(invites_and_transfers_ownership), SCENARIO(estimates_ping),
    SCENARIO(moves_party), SCENARIO(lan_session), SCENARIO(requires_tokens), SCENARIO(reports_queue_position),
    SCENARIO(session_carries_tunnel), SCENARIO(transfers_file),
};

int main(int argc, char **argv) {
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++) {
        if (argc != 4) {
            puts(scenarios[i].name);
        } else if (strcmp(argv[1], scenarios[i].name) == 0) {
            url = argv[2];
            scratch = argv[3];
            scenarios[i].run();
            return 0;
        }
    }
    return argc != 1;
}
