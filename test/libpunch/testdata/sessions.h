typedef struct { punch_handle client, session; uint32_t id; char code[PUNCH_CODE_SIZE]; } player;

static punch_handle open_client(void) {
    punch_handle client;
    OK(punch_client_open(url, NULL, &client));
    return client;
}

static player wait_until_joined(player p) {
    AWAIT(p.client, JOINED);
    IS(event.source, p.session);
    p.id = event.member;
    memcpy(p.code, data, sizeof p.code);
    AWAIT(p.client, HOST_CHANGED);
    return p;
}

/* Hosts if code is NULL. */
static player host_or_join(const char *code, punch_session_options options) {
    player p = {.client = open_client()};
    options.size = sizeof options;
    options.host_timeout_ms = 30000; /* a loaded machine must not trigger a migration */
    OK(code ? punch_session_join(p.client, code, &options, &p.session) : punch_session_host(p.client, &options, &p.session));
    return wait_until_joined(p);
}

static punch_info info_of(player p) {
    punch_info info = {.size = sizeof info};
    OK(punch_session_info(p.session, &info));
    return info;
}

static punch_member member_of(player p, uint32_t id) {
    punch_member member = {.size = sizeof member};
    OK(punch_session_member(p.session, id, &member));
    return member;
}

static void changes_lobby(void) {
    player host = host_or_join(NULL, (punch_session_options){.name = "den", .properties = " map = dust \r\n\nmode=a=b", .teams = "red=2\nblue"});
    player guest = host_or_join(host.code, (punch_session_options){.player_name = "Zoë", .player_properties = "skin=3", .score = -5});
    punch_team team = {.size = sizeof team};
    punch_member member = member_of(guest, guest.id);
    punch_info info = info_of(guest);
    uint32_t ids[PUNCH_MAX_MEMBERS];
    CHECK(info.me == guest.id && info.host == host.id && info.max_players == 8 && info.phase == PUNCH_PHASE_LOBBY && !info.is_public);
    SAME(info.name, "den");
    SAME(info.code, host.code);
    SAME(member.name, "Zoë");
    IS(member.score, -5);
    IS(punch_session_members(guest.session, ids, 1), PUNCH_E_BUFFER);
    IS(punch_session_members(guest.session, ids, 2), 2);
    CHECK(ids[0] == host.id && ids[1] == guest.id);
    OK(punch_session_team(guest.session, 0, &team));
    CHECK(!strcmp(team.name, "red") && team.max_players == 2);
    IS(punch_session_team(guest.session, 2, &team), PUNCH_E_NOT_FOUND);
    IS(punch_property(guest.session, 0, "map", text, sizeof text), 4);
    IS(punch_property_key(guest.session, 0, 1, text, sizeof text), 4);
    SAME(text, "mode");
    IS(punch_property(guest.session, 0, "skin", text, sizeof text), PUNCH_E_NOT_FOUND);
    IS(punch_session_set_name(guest.session, "mine"), PUNCH_E_NOT_HOST);

    OK(punch_session_set_team(guest.session, "blue"));
    OK(punch_session_set_score(guest.session, 9));
    OK(punch_session_set_player_property(guest.session, "skin", "44"));
    OK(punch_session_set_ready(guest.session, 1));
    AWAIT(host.client, MEMBER_JOINED);
    do AWAIT(host.client, MEMBER_CHANGED); while (!(member = member_of(host, event.member)).ready);
    CHECK(!strcmp(member.team, "blue") && member.score == 9);

    OK(punch_session_set_name(host.session, "lair"));
    OK(punch_session_set_property(host.session, "map", "nuke2"));
    OK(punch_session_set_public(host.session, 1));
    OK(punch_session_set_max_players(host.session, 3));
    OK(punch_session_set_late_joins(host.session, 1));
    OK(punch_session_move_to_team(host.session, guest.id, "red"));
    OK(punch_session_lock_teams(host.session, 1));
    OK(punch_session_set_password(host.session, "secret"));
    do AWAIT(guest.client, SETTINGS_CHANGED); while (!(info = info_of(guest)).has_password);
    CHECK(!strcmp(info.name, "lair") && info.is_public && info.max_players == 3 && info.late_joins && info.teams_locked);
    IS(punch_property(guest.session, 0, "map", text, sizeof text), 5);
    IS(punch_session_set_team(guest.session, "blue"), PUNCH_E_NOT_ALLOWED);

    OK(punch_session_ban(host.session, guest.id, "cheat"));
    AWAIT_END(guest.client, PUNCH_E_BANNED);
    HAS(data, "cheat");
    AWAIT(host.client, MEMBER_LEFT);
    CHECK(event.member == guest.id && event.error == PUNCH_E_BANNED);
    member = member_of(host, guest.id);
    SAME(member.team, "red");
    IS(punch_property(host.session, guest.id, "skin", text, sizeof text), 2);
    IS(punch_session_banned(host.session, 0, text, sizeof text), 52);
    SAME(text, member.key);
    IS(punch_session_unban(host.session, "nonsense"), PUNCH_E_INVALID);
    OK(punch_session_unban(host.session, member.key));
    UNTIL(punch_session_banned(host.session, 0, text, sizeof text) == PUNCH_E_NOT_FOUND);

    guest = host_or_join(host.code, (punch_session_options){.password = "secret"});
    UNTIL(punch_session_kick(host.session, guest.id, NULL) == PUNCH_OK);
    AWAIT_END(guest.client, PUNCH_E_KICKED);
    OK(punch_session_end(host.session, NULL));
    AWAIT_END(host.client, PUNCH_E_ENDED);
    IS(punch_session_start(host.session), PUNCH_E_HANDLE);
}

static void plays_rounds(void) {
    static char signed_result[65536];
    player host = host_or_join(NULL, (punch_session_options){.teams = "red", .load_timeout_ms = 60000, .host_choice = PUNCH_HOST_BY_SENIORITY});
    player both[] = {host, host_or_join(host.code, (punch_session_options){0})};
    punch_member first = {.size = sizeof first};
    int32_t length;
    OK(punch_session_set_team(host.session, "red"));
    OK(punch_session_set_team(both[1].session, "red"));
    AWAIT(host.client, MEMBER_JOINED);
    UNTIL(member_of(both[1], both[1].id).team[0]);
    IS(punch_session_signed_result(host.session, data, sizeof data), PUNCH_E_NOT_FOUND);
    OK(punch_session_start(host.session));
    for (int i = 0; i < 2; i++) {
        AWAIT(both[i].client, STARTED);
        CHECK(event.round == 1 && event.value > 0 && punch_session_clock(both[i].session) > 0);
        IS(info_of(both[i]).phase, PUNCH_PHASE_LOADING);
        OK(punch_session_set_loaded(both[i].session));
    }
    OK(punch_session_roster(host.session, 0, &first));
    CHECK(first.id == host.id && !strcmp(first.team, "red"));
    for (int i = 0; i < 2; i++) {
        AWAIT(both[i].client, ALL_LOADED);
        IS(event.length, 0);
        OK(punch_session_report_outcome(both[i].session, "red won"));
    }
    AWAIT(host.client, DECIDED);
    SAME(data, "red won");
    CHECK(event.round == 1 && event.flags == 0);
    CHECK((length = punch_session_signed_result(host.session, signed_result, sizeof signed_result)) > 0);
    CHECK(punch_verify_result(url, signed_result, (uint32_t)length, data, sizeof data) > 0);
    HAS(data, "\"Outcome\":\"red won\"");
    signed_result[length / 2] ^= 1;
    IS(punch_verify_result(url, signed_result, (uint32_t)length, data, sizeof data), PUNCH_E_INVALID);
    OK(punch_session_back_to_lobby(host.session));
    AWAIT(both[1].client, BACK_IN_LOBBY);
}

static void sends_and_migrates(void) {
    player host = host_or_join(NULL, (punch_session_options){.teams = "red"}), guest;
    punch_stats stats = {.size = sizeof stats};
    uint32_t heirs[2];
    IS(punch_session_is_host(host.session), 1);
    OK(punch_session_publish_state(host.session, "early", 5));
    guest = host_or_join(host.code, (punch_session_options){0});
    AWAIT(guest.client, SNAPSHOT);
    CHECK(event.length == 5 && !memcmp(data, "early", 5));
    OK(punch_session_stats(guest.session, host.id, &stats));
    CHECK(stats.bytes_received > 0);
    UNTIL(punch_session_heirs(guest.session, heirs, 2) == 1);
    IS(heirs[0], guest.id);

    OK(punch_session_set_team(guest.session, "red"));
    UNTIL(member_of(host, guest.id).team[0]);
    OK(punch_session_send_to(host.session, guest.id, "1", 1, PUNCH_RELIABLE));
    OK(punch_session_send_to_team(host.session, "red", "22", 2, PUNCH_RELIABLE));
    OK(punch_session_send_to_all(host.session, "333", 3, PUNCH_RELIABLE));
    for (uint32_t length = 1; length <= 3; length++) {
        AWAIT(guest.client, MESSAGE);
        CHECK(event.length == length && event.member == host.id && event.flags == PUNCH_FLAG_FROM_HOST);
    }

    /* A snapshot cannot claim a message that has yet to fit the game's buffer. */
    OK(punch_session_send_to_host(guest.session, data, 2000, PUNCH_RELIABLE));
    UNTIL(punch_poll(host.client, &event, data, 1000) == PUNCH_E_BUFFER);
    IS(punch_session_publish_state(host.session, "wrong", 5), PUNCH_E_BUFFER);
    AWAIT(host.client, MESSAGE);
    CHECK(event.member == guest.id && event.flags == PUNCH_FLAG_TO_HOST);
    OK(punch_session_publish_state(host.session, data, 3000));

    /* Nor is a member the host before it has the state. */
    OK(punch_session_hand_over(host.session, guest.id));
    UNTIL(punch_poll(guest.client, &event, data, 1000) == PUNCH_E_BUFFER);
    IS(punch_session_is_host(guest.session), 0);
    AWAIT(guest.client, HOST_CHANGED);
    CHECK(event.member == guest.id && event.length == 3000 && (uint64_t)event.value == info_of(guest).epoch);
    IS(punch_session_is_host(guest.session), 1);

    OK(punch_session_publish_state(guest.session, "last", 4));
    OK(punch_close(guest.client, NULL));
    do AWAIT(host.client, HOST_CHANGED); while (event.member != host.id);
    CHECK(event.length == 4 && !memcmp(data, "last", 4));
    OK(punch_finish(60000));
}

static void search_and_quick_match(void) {
    player dust = host_or_join(NULL, (punch_session_options){.is_public = 1, .name = "B", .properties = "skill=3"});
    player nuke = host_or_join(NULL, (punch_session_options){.is_public = 1, .name = "A", .properties = "skill=10"});
    player seeker = {.client = open_client()};
    punch_query query = {.size = sizeof query, .filters = "skill > 1\nskill<=10", .order = PUNCH_ORDER_NAME, .reverse = 1, .limit = 1};
    punch_listing listing = {.size = sizeof listing};
    punch_handle search;
    OK(punch_search(seeker.client, &query, &search));
    AWAIT(seeker.client, FOUND);
    CHECK(event.source == search && event.value == 2);
    OK(punch_search_listing(search, 0, &listing));
    SAME(listing.code, dust.code);
    CHECK(listing.players == 1 && listing.max_players == 8 && listing.joinable && listing.created > 0);
    IS(listing.is_listener, 0);
    IS(punch_property(search, 0, "skill", text, sizeof text), 1);
    IS(punch_search_listing(search, 1, &listing), PUNCH_E_NOT_FOUND);
    OK(punch_close(search, NULL));

    query.order = 256;
    OK(punch_search(seeker.client, &query, &search));
    AWAIT_END(seeker.client, PUNCH_E_INVALID);
    IS(punch_session_quick_match(seeker.client, "skill", NULL, &seeker.session), PUNCH_E_INVALID);
    OK(punch_session_quick_match(seeker.client, "skill>=5", NULL, &seeker.session));
    seeker = wait_until_joined(seeker);
    SAME(seeker.code, nuke.code);

    /* A named listener is listed too, with is_listener set. */
    punch_handle endpoint, listener;
    punch_host_options options = {.size = sizeof options, .name = "plain"};
    OK(punch_endpoint_open(url, NULL, &endpoint));
    OK(punch_host(endpoint, &options, &listener));
    AWAIT(endpoint, HOSTING);
    query = (punch_query){.size = sizeof query, .name = "plain"};
    OK(punch_search(seeker.client, &query, &search));
    AWAIT(seeker.client, FOUND);
    OK(punch_search_listing(search, 0, &listing));
    IS(listing.is_listener, 1);

    /* The library writes nothing past the struct of a game whose header lacks that field. */
    listing = (punch_listing){.size = offsetof(punch_listing, is_listener), .is_listener = -1};
    OK(punch_search_listing(search, 0, &listing));
    SAME(listing.name, "plain");
    IS(listing.is_listener, -1);
}

static void invites_and_transfers_ownership(void) {
    player creator = host_or_join(NULL, (punch_session_options){.hang_timeout_ms = 200});
    char pasted[PUNCH_URL_SIZE + 16] = "join ";
    punch_invite invite = {.size = sizeof invite};
    CHECK(punch_session_invite(creator.session, pasted + 5, PUNCH_URL_SIZE) > 0);
    strcat(pasted, ", please");
    OK(punch_session_invite_parse(pasted, &invite));
    SAME(invite.code, creator.code);
    SAME(invite.server_url, url);
    IS(punch_session_invite_parse(url, &invite), PUNCH_E_UNKNOWN_CODE);

    /* The creator does not poll, so its guest becomes the host but not the owner. */
    player guest = host_or_join(pasted, (punch_session_options){0});
    while (event.member != guest.id) AWAIT(guest.client, HOST_CHANGED);
    IS(info_of(guest).owner, creator.id);
    IS(punch_session_kick(guest.session, creator.id, NULL), PUNCH_E_NOT_HOST);
    OK(punch_session_transfer_ownership(creator.session, guest.id));
    AWAIT(guest.client, OWNER_CHANGED);
    IS(event.member, guest.id);

    player other = host_or_join(NULL, (punch_session_options){.host_owns = 1});
    IS(punch_session_transfer_ownership(other.session, other.id), PUNCH_E_NOT_ALLOWED);
    OK(punch_session_join(other.client, "punch://a.example/aebagaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaad7q/K7QD-4MZX", NULL, &other.session));
    AWAIT_END(other.client, PUNCH_E_OTHER_SERVER);
}

static void estimates_ping(void) {
    player host = host_or_join(NULL, (punch_session_options){.is_public = 1, .properties = "mode=ping"});
    player seeker = {.client = open_client()};
    punch_query query = {.size = sizeof query, .filters = "mode=ping", .order = PUNCH_ORDER_PING, .max_ping_ms = 60000};
    punch_session_options options = {.size = sizeof options, .max_ping_ms = 60000};
    punch_listing listing = {.size = sizeof listing};
    punch_handle search;
    OK(punch_search(seeker.client, &query, &search));
    AWAIT(seeker.client, FOUND);
    OK(punch_search_listing(search, 0, &listing));
    CHECK(listing.ping_ms > 0);
    OK(punch_session_quick_match(seeker.client, "mode=ping", &options, &seeker.session));
    seeker = wait_until_joined(seeker);
    SAME(seeker.code, host.code);
}

static void moves_party(void) {
    player leader = host_or_join(NULL, (punch_session_options){0}), follower = host_or_join(leader.code, (punch_session_options){0});
    punch_session_options options = {.size = sizeof options, .party = leader.session};
    OK(punch_session_host(leader.client, &options, &leader.session));
    AWAIT(follower.client, PARTY_MOVED);
    IS(event.source, follower.session);
    follower.session = event.other;
    follower = wait_until_joined(follower);
    leader = wait_until_joined(leader);
    SAME(follower.code, leader.code);
}

static void lan_session(void) {
    player host, guest;
    punch_handle search;
    url = PUNCH_LAN;
    host = host_or_join(NULL, (punch_session_options){.is_public = 1});
    guest = host_or_join(host.code, (punch_session_options){0});
    OK(punch_session_send_to_host(guest.session, "hi", 2, PUNCH_RELIABLE));
    AWAIT(host.client, MESSAGE);
    do {
        OK(punch_search(guest.client, NULL, &search));
        AWAIT(guest.client, FOUND);
    } while (event.value == 0);
    OK(punch_close(guest.session, NULL));
    AWAIT(host.client, MEMBER_LEFT);
    IS(event.error, PUNCH_E_LEFT);
    OK(punch_session_quick_match(guest.client, NULL, NULL, &guest.session));
    OK(punch_close(guest.client, NULL));
    OK(punch_close(host.client, NULL));
    OK(punch_finish(60000));
}

/* The server keeps every player at position 42 of its admission queue. */
static void reports_queue_position(void) {
    punch_handle endpoint, session;
    OK(punch_endpoint_open(url, NULL, &endpoint));
    UNTIL(punch_queue_position(endpoint) == 42);
    OK(punch_session_host(open_client(), NULL, &session));
    UNTIL(punch_queue_position(session) == 42);
}
