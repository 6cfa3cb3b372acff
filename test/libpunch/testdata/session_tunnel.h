static void session_carries_tunnel(void) {
    player host = host_or_join(NULL, (punch_session_options){0}), guest = host_or_join(host.code, (punch_session_options){0});
    struct sockaddr_in address, source;
    socklen_t length = sizeof source;
    int client = udp_socket(&address), server = udp_socket(&address);
    char addresses[PUNCH_ADDRESSES_SIZE];
    uint32_t member;
    IS(punch_session_tunnel_connect(guest.session), PUNCH_E_INVALID);
    OK(punch_session_tunnel_attach(host.session));
    OK(punch_session_tunnel_attach(guest.session));
    IS(punch_session_tunnel_connect(guest.session), PUNCH_E_NOT_FOUND);
    AWAIT(host.client, START_SERVER);
    CHECK(event.value > 0 && event.length == 0);
    IS(punch_session_tunnel_serve(host.session, 7777, 256), PUNCH_E_INVALID);
    IS(punch_session_tunnel_serve(host.session, 65536, PUNCH_UDP), PUNCH_E_INVALID);
    OK(punch_session_tunnel_serve(host.session, ntohs(address.sin_port), PUNCH_UDP_AND_TCP));
    AWAIT(guest.client, JOIN_SERVER);
    IS(event.member, host.id);
    int32_t port = punch_session_tunnel_connect(guest.session);
    CHECK(port > 0);
    address.sin_port = htons((uint16_t)port);
    IS(sendto(client, "hello", 5, 0, (struct sockaddr *)&address, sizeof address), 5);
    UNTIL(recvfrom(server, text, sizeof text, MSG_DONTWAIT, (struct sockaddr *)&source, &length) == 5);
    OK(punch_session_tunnel_find_member(host.session, PUNCH_UDP, inet_ntoa(source.sin_addr), ntohs(source.sin_port), &member));
    IS(member, guest.id);
    IS(punch_session_tunnel_find_member(host.session, PUNCH_UDP, "127.0.0.1", 1, &member), PUNCH_E_NOT_FOUND);
    CHECK(punch_session_tunnel_addresses(host.session, PUNCH_UDP, guest.id, addresses, sizeof addresses) > 0);
    snprintf(text, sizeof text, "%s:%d", inet_ntoa(source.sin_addr), ntohs(source.sin_port));
    SAME(addresses, text);

    OK(punch_session_publish_state(host.session, "level 2", 8));
    OK(punch_session_hand_over(host.session, guest.id));
    AWAIT(guest.client, DISCONNECTED);
    IS(event.error, PUNCH_E_CLOSED);
    AWAIT(guest.client, START_SERVER);
    SAME(data, "level 2");
    OK(punch_session_tunnel_close(guest.session));
    IS(punch_session_tunnel_serve(guest.session, 7777, PUNCH_UDP), PUNCH_E_CLOSED);
}
