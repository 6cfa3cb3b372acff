static punch_handle open_endpoint(void) {
    punch_handle endpoint;
    OK(punch_endpoint_open(url, NULL, &endpoint));
    return endpoint;
}

typedef struct { punch_handle host, joiner, listener, accepted, dialled; } pair;

static pair connect_pair(void) {
    pair p = {.host = open_endpoint(), .joiner = open_endpoint()};
    OK(punch_host(p.host, NULL, &p.listener));
    AWAIT(p.host, HOSTING);
    IS(event.source, p.listener);
    OK(punch_join(p.joiner, data, NULL, &p.dialled));
    AWAIT(p.joiner, CONNECTED);
    IS(event.source, p.dialled);
    AWAIT(p.host, CONNECTED);
    IS(event.other, p.listener);
    p.accepted = event.source;
    return p;
}

static void exchanges_messages(void) {
    static char large[PUNCH_MAX_RELIABLE];
    punch_stats stats = {.size = sizeof stats};
    pair p = connect_pair();
    IS(punch_key(p.joiner, text, sizeof text), 52);
    SAME(data, text);
    IS(punch_key(p.accepted, text, PUNCH_KEY_SIZE), 52);
    SAME(data, text);
    do AWAIT(p.joiner, PATH); while (event.value != PUNCH_PATH_DIRECT);
    OK(punch_connection_stats(p.dialled, &stats));
    CHECK(stats.path == PUNCH_PATH_DIRECT && stats.bytes_sent > 0 && stats.reason[0]);
    CHECK(stats.reason_code == PUNCH_REASON_SAME_NETWORK);
    CHECK(stats.max_packet_size == 1228);

    for (uint32_t channel = PUNCH_UNRELIABLE + 7; channel < PUNCH_RELIABLE + 256; channel += 256) {
        /* An unreliable message can be dropped even on loopback. */
        UNTIL(punch_send(p.dialled, "a\0b", 3, channel) == PUNCH_OK && skip_to(p.host, PUNCH_EVENT_MESSAGE, __LINE__) && event.channel == channel);
        CHECK(event.source == p.accepted && event.length == 3 && !memcmp(data, "a\0b", 3));
    }
    /* The jitter is 0 until a message has been acknowledged on the direct path. */
    UNTIL(punch_connection_stats(p.dialled, &stats) == PUNCH_OK && stats.jitter_us > 0);
    IS(punch_send(p.dialled, large, PUNCH_MAX_UNRELIABLE + 1, PUNCH_UNRELIABLE), PUNCH_E_TOO_LARGE);
    IS(punch_send(p.dialled, "", 0, 0x10000 + PUNCH_RELIABLE), PUNCH_E_INVALID);
    IS(punch_send(p.dialled, NULL, 1, PUNCH_RELIABLE), PUNCH_E_INVALID);

    /* What was sent before closing arrives, in order, and waits for a buffer that fits. */
    for (size_t i = 0; i < sizeof large; i++) large[i] = (char)(i % 251);
    OK(punch_send(p.dialled, large, sizeof large, PUNCH_RELIABLE));
    OK(punch_send(p.dialled, NULL, 0, PUNCH_RELIABLE));
    OK(punch_close(p.dialled, "good night"));
    IS(punch_send(p.dialled, "", 0, PUNCH_RELIABLE), PUNCH_E_HANDLE);
    UNTIL(punch_poll(p.host, &event, data, 1000) == PUNCH_E_BUFFER);
    CHECK(event.type == PUNCH_EVENT_MESSAGE && event.length == sizeof large);
    data[sizeof large - 1] = 'x';
    IS(punch_poll(p.host, &event, data, sizeof large - 1), PUNCH_E_BUFFER);
    IS(data[sizeof large - 1], 'x');
    IS(punch_poll(p.host, &event, data, sizeof data), 1);
    CHECK(!memcmp(data, large, sizeof large));
    AWAIT(p.host, MESSAGE);
    IS(event.length, 0);
    AWAIT_END(p.host, PUNCH_E_CLOSED);
    HAS(data, "good night");
    IS(event.length, strlen(data));
    IS(punch_close(p.accepted, NULL), PUNCH_E_HANDLE);

    OK(punch_close(p.host, NULL));
    IS(punch_close(p.listener, NULL), PUNCH_E_HANDLE);
    OK(punch_close(p.joiner, NULL));
    OK(punch_finish(60000));
    OK(punch_finish(0));
}

static void sends_and_polls_batches(void) {
    pair p = connect_pair();
    punch_message out[100] = {{.size = sizeof *out}};
    punch_event in[7] = {{.size = sizeof *in}};
    uint32_t received = 0;
    for (uint32_t i = 0; i < 100; i++) {
        text[i] = (char)i;
        out[i] = (punch_message){out[i].size, p.dialled, text + i, i % 5 * 7, PUNCH_RELIABLE, 0, 0, NULL};
    }
    out[60].via = p.listener;
    IS(punch_send_many(out, 100), 60);
    out[60].size = sizeof *out;
    IS(punch_send_many(out + 60, 40), PUNCH_E_HANDLE);
    out[60].via = p.dialled;
    IS(punch_send_many(out + 60, 40), 40);
    IS(punch_send_many(NULL, 1), PUNCH_E_INVALID);
    IS(punch_poll_many(p.host, in, 0, data, sizeof data), PUNCH_E_INVALID);

    /* Batches end for expected of events or of bytes, and lose nothing either way. */
    memset(data, 'x', 200);
    while (received < 100) {
        int32_t count;
        UNTIL((count = punch_poll_many(p.host, in, 7, data, 101)) != 0);
        CHECK(count > 0 && count <= 7 && data[101] == 'x');
        for (punch_event *e = in; e < in + count && e->type == PUNCH_EVENT_MESSAGE; e++, received++) {
            CHECK(e->length == received % 5 * 7 && !memcmp(e->data, text + received, e->length));
            CHECK(e->length == 0 || ((char *)e->data - data) % 8 == 0);
        }
    }
}

static void closing_drops_a_waiting_event(void) {
    pair p = connect_pair();
    OK(punch_send(p.dialled, data, 2000, PUNCH_RELIABLE));
    UNTIL(punch_poll(p.host, &event, data, 1000) == PUNCH_E_BUFFER);
    OK(punch_close(p.accepted, NULL));
    IS(punch_poll(p.host, &event, data, sizeof data), 0);
}

static void poll_ends_frame_during_flood(void) {
    punch_stats stats = {.size = sizeof stats};
    pair p = connect_pair();
    uint32_t next = 0;
    for (uint32_t i = 0; i < 5000; i++) OK(punch_send(p.dialled, &i, sizeof i, PUNCH_RELIABLE));
    UNTIL(punch_connection_stats(p.dialled, &stats) == PUNCH_OK && stats.bytes_queued == 0);
    while (punch_poll(p.host, &event, data, sizeof data) > 0) next += event.type == PUNCH_EVENT_MESSAGE;
    CHECK(next <= 4096);
    for (; next < 5000; next++) {
        AWAIT(p.host, MESSAGE);
        CHECK(!memcmp(data, &next, sizeof next));
    }
}

static void *fail_elsewhere(void *unused) {
    SAME(punch_last_error(), "");
    IS(punch_close(999999, NULL), PUNCH_E_HANDLE);
    HAS(punch_last_error(), "999999");
    return unused;
}

static void rejects_bad_arguments(void) {
    struct { punch_config known; uint64_t future; } later = {.known.size = sizeof later};
    struct { punch_event known; uint64_t after; } earlier = {.known = {.size = 16, .length = 77}};
    punch_config config = {0};
    punch_host_options options = {.size = sizeof options, .properties = "dust"};
    punch_handle endpoint = 1, other;
    pthread_t thread;
    SAME(punch_version(), VERSION);
    SAME(punch_strerror(PUNCH_E_UNKNOWN_CODE), "no such session");
    SAME(punch_strerror(5), "unknown error code");

    IS(punch_endpoint_open(NULL, NULL, &endpoint), PUNCH_E_INVALID);
    IS(endpoint, 0);
    IS(punch_endpoint_open(url, NULL, NULL), PUNCH_E_INVALID);
    IS(punch_endpoint_open(url, &config, &endpoint), PUNCH_E_INVALID);
    CHECK(!pthread_create(&thread, NULL, fail_elsewhere, NULL) && !pthread_join(thread, NULL));
    HAS(punch_last_error(), "sizeof");
    config = (punch_config){.size = sizeof config, .port = 65536};
    IS(punch_endpoint_open(url, &config, &endpoint), PUNCH_E_INVALID);
    config = (punch_config){.size = sizeof config, .identity_file = "/dev/null/key"};
    IS(punch_endpoint_open(url, &config, &endpoint), PUNCH_E_SYSTEM);

    /* A struct of another version works, unless it asks for what the library lacks. */
    OK(punch_endpoint_open(url, &later.known, &endpoint));
    later.future = 1;
    IS(punch_endpoint_open(url, &later.known, &other), PUNCH_E_INVALID);
    OK(punch_join(endpoint, "nonsense", NULL, &other));
    IS(punch_poll(endpoint, NULL, data, sizeof data), PUNCH_E_INVALID);
    IS(punch_poll(endpoint, &event, NULL, 1), PUNCH_E_INVALID);
    IS(punch_poll(endpoint, &event, NULL, 0), PUNCH_E_BUFFER);
    IS(punch_poll(endpoint, &event, data, event.length), PUNCH_E_BUFFER);
    IS(punch_poll(endpoint, &earlier.known, data, event.length + 1), 1);
    CHECK(earlier.known.size == 16 && earlier.known.type == PUNCH_EVENT_ENDED && earlier.known.length == 77);

    IS(punch_host(endpoint, &options, &other), PUNCH_E_INVALID);
    HAS(punch_last_error(), "KEY=VALUE");
    IS(punch_host(endpoint, NULL, NULL), PUNCH_E_INVALID);
    /* The SDK validates these, and reports the failure as an event. */
    options.properties = "map=dust";
    OK(punch_host(endpoint, &options, &other));
    AWAIT_END(endpoint, PUNCH_E_INVALID);
    OK(punch_join(endpoint, "punch://nonsense", NULL, &other));
    AWAIT_END(endpoint, PUNCH_E_INVALID);
    IS(punch_key(endpoint, text, 52), PUNCH_E_BUFFER);
    IS(punch_send(endpoint, "", 0, 0), PUNCH_E_HANDLE);
    HAS(punch_last_error(), "an endpoint");
    IS(punch_session_start(endpoint), PUNCH_E_HANDLE);
    IS(punch_queue_position(endpoint), 0);
    IS(punch_queue_position(0), PUNCH_E_HANDLE);
    IS(punch_session_clock(0), PUNCH_E_HANDLE);
    IS(punch_session_standby_lag(0), PUNCH_E_HANDLE);
    IS(punch_poll(0, &event, data, sizeof data), PUNCH_E_HANDLE);
    OK(punch_close(endpoint, NULL));
    IS(punch_close(endpoint, NULL), PUNCH_E_HANDLE);
    IS(punch_host(endpoint, NULL, &other), PUNCH_E_HANDLE);
}

static void *use_until_closed(void *argument) {
    pair *p = argument;
    punch_event own = {.size = sizeof own};
    punch_handle failed;
    char buffer[1024];
    while (punch_poll(p->host, &own, buffer, sizeof buffer) != PUNCH_E_HANDLE) {
        punch_send(p->accepted, "x", 1, PUNCH_UNRELIABLE);
        if (punch_join(p->host, "nonsense", NULL, &failed) == PUNCH_OK) punch_close(failed, NULL);
    }
    return NULL;
}

static void calls_from_many_threads(void) {
    pair p = connect_pair();
    pthread_t users[4];
    for (int i = 0; i < 4; i++) CHECK(!pthread_create(&users[i], NULL, use_until_closed, &p));
    for (int i = 0; i < 1000; i++) AWAIT(p.joiner, MESSAGE);
    OK(punch_close(p.host, NULL));
    for (int i = 0; i < 4; i++) CHECK(!pthread_join(users[i], NULL));
    AWAIT_END(p.joiner, PUNCH_E_CLOSED);
}

static void screens_joiners(void) {
    punch_config config = {.size = sizeof config, .screen_joiners = 1};
    punch_host_options options = {.size = sizeof options, .password = "secret", .max_players = 1};
    punch_handle host, joiner = open_endpoint(), started;
    char code[PUNCH_CODE_SIZE];
    IS(punch_client_open(url, &config, &host), PUNCH_E_INVALID);
    HAS(punch_last_error(), "screen_joiners");
    OK(punch_endpoint_open(url, &config, &host));
    OK(punch_host(host, &options, &started));
    AWAIT(host, HOSTING);
    memcpy(code, data, sizeof code);

    OK(punch_join(joiner, code, "guess", &started));
    IS(punch_send(started, "", 0, 0) == PUNCH_OK, 0);
    AWAIT_END(joiner, PUNCH_E_WRONG_PASSWORD);

    OK(punch_join(joiner, code, "secret", &started));
    AWAIT(host, KNOCK);
    punch_key(joiner, text, sizeof text);
    SAME(data, text);
    OK(punch_close(event.source, "not today"));
    AWAIT_END(joiner, PUNCH_E_REFUSED);
    HAS(data, "not today");

    OK(punch_join(joiner, code, "secret", &started));
    AWAIT(host, KNOCK);
    IS(punch_send(started, "", 0, 0), PUNCH_E_BUSY);
    OK(punch_admit(event.source));
    IS(punch_admit(event.source), PUNCH_E_HANDLE);
    AWAIT(joiner, CONNECTED);

    OK(punch_join(joiner = open_endpoint(), code, "secret", &started));
    AWAIT_END(joiner, PUNCH_E_SESSION_FULL);
}

static int udp_socket(struct sockaddr_in *address) {
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    CHECK(!bind(fd, (struct sockaddr *)address, sizeof *address));
    CHECK(!getsockname(fd, (struct sockaddr *)address, &(socklen_t){sizeof *address}));
    return fd;
}

static int send_to(int fd, const char *datagram, struct sockaddr_in *to) {
    return sendto(fd, datagram, strlen(datagram), 0, (struct sockaddr *)to, sizeof *to) > 0;
}

/* Joins by the invite in text, and has a datagram echoed by the game's server. */
static void play_through(punch_handle host, punch_handle listener, int server, uint32_t port) {
    punch_config config = {.size = sizeof config, .game = PUNCH_TUNNEL_GAME};
    punch_invite invite = {.size = sizeof invite};
    punch_stats stats = {.size = sizeof stats};
    punch_handle joiner, tunnel, guest;
    struct sockaddr_in address, from;
    int player = udp_socket(&address);
    OK(punch_invite_parse(text, &invite));
    IS(invite.game_port, port);
    OK(punch_endpoint_open(invite.server_url, &config, &joiner));
    IS(punch_tunnel_join(joiner, invite.code, NULL, port, &tunnel), PUNCH_E_SYSTEM); /* the server has that port */
    OK(punch_tunnel_join(joiner, invite.code, NULL, 0, &tunnel));
    AWAIT(joiner, CONNECTED);
    address.sin_port = htons((uint16_t)event.value);

    UNTIL(send_to(player, "ping", &address) && recvfrom(server, text, sizeof text, MSG_DONTWAIT, (struct sockaddr *)&from, &(socklen_t){sizeof from}) == 4);
    UNTIL(send_to(server, "pong!", &from) && recv(player, text, sizeof text, MSG_DONTWAIT) == 5);
    IS(sendto(player, data, PUNCH_MAX_UNRELIABLE + 1, 0, (struct sockaddr *)&address, sizeof address), PUNCH_MAX_UNRELIABLE + 1);
    AWAIT(joiner, WARNING);
    close(server);
    UNTIL(send_to(player, "ping", &address) && skip_to(joiner, PUNCH_EVENT_GAME_SILENT, __LINE__));

    AWAIT(host, CONNECTED);
    IS(event.other, listener);
    guest = event.source;
    OK(punch_connection_stats(guest, &stats));
    CHECK(stats.bytes_received > 0);
    IS(punch_send(guest, "", 0, 0), PUNCH_E_HANDLE);
    OK(punch_close(guest, "bed time"));
    AWAIT_END(joiner, PUNCH_E_CLOSED);
    HAS(data, "bed time");
}

static void tunnels_udp(void) {
    struct sockaddr_in address;
    int server = udp_socket(&address);
    punch_config config = {.size = sizeof config, .game = PUNCH_TUNNEL_GAME};
    punch_host_options options = {.size = sizeof options, .tunnel_port = ntohs(address.sin_port)};
    punch_handle host, listener, lost;
    OK(punch_endpoint_open(url, &config, &host));
    OK(punch_tunnel_join(host, "K7QD-4MZX", NULL, 0, &lost));
    AWAIT_END(host, PUNCH_E_UNKNOWN_CODE);
    OK(punch_host(host, &options, &listener));
    AWAIT(host, HOSTING);
    CHECK(punch_invite_format(url, data, options.tunnel_port, text, sizeof text) > 0);
    play_through(host, listener, server, options.tunnel_port);
}

static void tunnels_tcp_and_bans_player(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}, source;
    socklen_t length = sizeof address;
    int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(server, (struct sockaddr *)&address, length) == 0 && listen(server, 1) == 0);
    CHECK(getsockname(server, (struct sockaddr *)&address, &length) == 0);
    uint32_t port = ntohs(address.sin_port);
    punch_tunnel_port ports[2] = {{sizeof *ports, PUNCH_TCP, port, 0}, {0, PUNCH_UDP, port, 0}};
    punch_tunnel_player player = {.size = sizeof player};
    punch_handle host, joiner, listener, joined;
    char code[PUNCH_CODE_SIZE], key[PUNCH_KEY_SIZE];
    OK(punch_endpoint_open(url, NULL, &host));
    OK(punch_endpoint_open(url, NULL, &joiner));
    OK(punch_host(host, NULL, &listener));
    IS(punch_tunnel_set_discovery(host, "127.0.0.1:4445"), PUNCH_E_INVALID);
    OK(punch_tunnel_set_discovery(host, "255.255.255.255:4445\n"));
    OK(punch_tunnel_share(listener, ports, 2));
    OK(punch_tunnel_check_game(listener));
    IS(punch_tunnel_share(listener, ports, 2), PUNCH_E_INVALID);
    AWAIT(host, HOSTING);
    strcpy(code, data);

    OK(punch_tunnel_join_as(joiner, code, NULL, " Zoe\n", port, &joined));
    AWAIT(joiner, CONNECTED);
    IS(punch_tunnel_get_ports(joined, ports, 1), PUNCH_E_BUFFER);
    IS(punch_tunnel_get_ports(joined, ports, 2), 2);
    CHECK(ports[1].protocol == PUNCH_TCP && ports[1].host_port == port && ports[1].local_port != port);
    address.sin_port = htons((uint16_t)ports[1].local_port);
    CHECK(connect(client, (struct sockaddr *)&address, length) == 0 && write(client, "hi", 2) == 2);
    int accepted = accept(server, (struct sockaddr *)&source, &length);
    CHECK(recv(accepted, text, 2, MSG_WAITALL) == 2 && memcmp(text, "hi", 2) == 0);

    AWAIT(host, CONNECTED);
    strcpy(key, data);
    OK(punch_tunnel_get_player(event.source, &player));
    CHECK(strcmp(player.name, "Zoe") == 0 && strcmp(player.address, inet_ntoa(source.sin_addr)) == 0);
    OK(punch_tunnel_kick(event.source, "cheating", 1));
    AWAIT(joiner, ENDED);
    CHECK(strstr(data, "banned by the host: cheating") != NULL);
    OK(punch_tunnel_join_as(joiner, code, NULL, NULL, port, &joined));
    AWAIT(joiner, ENDED);
    CHECK(strstr(data, "banned by the host") != NULL);
    OK(punch_tunnel_set_ban(listener, key, NULL, 0));
    OK(punch_tunnel_join_as(joiner, code, NULL, NULL, port, &joined));
    AWAIT(joiner, CONNECTED);
    OK(punch_close(joiner, NULL));
    CHECK(close(server) == 0);
    IS(punch_tunnel_check_game(listener), PUNCH_E_NOT_FOUND);
    IS(punch_tunnel_find_game("Luanti", ports, 2), 1);
    CHECK(ports[0].protocol == PUNCH_UDP && ports[0].host_port == 30000);
    IS(punch_tunnel_find_game("pong", ports, 2), PUNCH_E_INVALID);
    OK(punch_close(host, NULL));
}

static void dedicated_server(void) {
    struct sockaddr_in address;
    int server = udp_socket(&address);
    char file[4096];
    punch_config config = {.size = sizeof config, .game = PUNCH_TUNNEL_GAME, .identity_file = file};
    punch_listen_options options = {.size = sizeof options, .password = "secret"};
    punch_handle host, joiner, listener, dialled;
    sprintf(file, "%s/key", scratch);
    OK(punch_endpoint_open(PUNCH_NO_SERVER, &config, &host));
    CHECK(access(file, R_OK) == 0);
    config.identity_file = NULL;
    OK(punch_endpoint_open(PUNCH_NO_SERVER, &config, &joiner));
    OK(punch_listen(host, &options, &listener));
    AWAIT(host, LISTENING);
    OK(punch_join(joiner, data, "secret", &dialled));
    AWAIT(host, CONNECTED);
    OK(punch_send(event.source, "update", 6, PUNCH_RELIABLE));
    AWAIT(joiner, MESSAGE);
    IS(event.length, 6);

    OK(punch_close(listener, NULL));
    options = (punch_listen_options){.size = sizeof options, .tunnel_port = ntohs(address.sin_port)};
    OK(punch_listen(host, &options, &listener));
    AWAIT(host, LISTENING);
    CHECK(punch_invite_format(PUNCH_NO_SERVER, data, options.tunnel_port, text, sizeof text) > 0);
    play_through(host, listener, server, options.tunnel_port);
}
