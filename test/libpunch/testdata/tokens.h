/* The environment has a token for each of three players. The server has banned
 * the pest, and serves the game "old" only from version 2. */
static punch_config signed_in(const char *who) { return (punch_config){.size = sizeof(punch_config), .token = getenv(who)}; }

static void hosting_fails(punch_config config, int32_t code, const char *words) {
    punch_handle endpoint, listener;
    OK(punch_endpoint_open(url, &config, &endpoint));
    OK(punch_host(endpoint, NULL, &listener));
    AWAIT_END(endpoint, code);
    HAS(data, words);
}

static void requires_tokens(void) {
    punch_config ann = signed_in("ann"), old = ann;
    old.game = "old";
    hosting_fails(signed_in("nobody"), PUNCH_E_TOKEN, "sign in");
    hosting_fails(signed_in("pest"), PUNCH_E_BARRED, "spam");
    hosting_fails(old, PUNCH_E_OUTDATED, "get 2");

    pair p = {.joiner = open_endpoint()};
    OK(punch_endpoint_open(url, &ann, &p.host));
    IS(punch_set_token(p.joiner, "not a token"), PUNCH_E_TOKEN);
    OK(punch_set_token(p.joiner, getenv("bob")));
    OK(punch_host(p.host, NULL, &p.listener));
    IS(punch_set_token(p.listener, getenv("bob")), PUNCH_E_HANDLE);
    AWAIT(p.host, HOSTING);
    OK(punch_join(p.joiner, data, NULL, &p.dialled));
    AWAIT(p.host, CONNECTED);
    IS(punch_subject(event.source, text, PUNCH_NAME_SIZE), 3);
    SAME(text, "bob");
    AWAIT(p.joiner, CONNECTED);
    IS(punch_subject(p.dialled, text, PUNCH_NAME_SIZE), 3);
    SAME(text, "ann");

    player host = {.client = open_client()};
    snprintf(text, sizeof text, "\"bearer  %s\"\r\n", getenv("bob"));
    OK(punch_set_token(host.client, text));
    OK(punch_session_host(host.client, NULL, &host.session));
    host = wait_until_joined(host);
    punch_member member = member_of(host, host.id);
    SAME(member.subject, "bob");
}
