static void transfers_file(void) {
    player host = host_or_join(NULL, (punch_session_options){0}), guest = host_or_join(host.code, (punch_session_options){0});
    char source[1024], destination[1024], digest[PUNCH_DIGEST_SIZE];
    uint32_t sent;
    snprintf(source, sizeof source, "%s/dust.map", scratch);
    snprintf(destination, sizeof destination, "%s/received", scratch);
    IS(punch_session_send_file_to(guest.session, host.id, source, NULL, &sent), PUNCH_E_INVALID);
    FILE *file = fopen(source, "w");
    CHECK(file && fputs("abc", file) >= 0 && fclose(file) == 0);

    OK(punch_session_send_file_to_all(guest.session, source, NULL, &sent));
    AWAIT(host.client, FILE_OFFERED);
    CHECK(event.member == guest.id && event.total == 3);
    SAME(data, "dust.map");
    IS(punch_session_file_digest(host.session, event.transfer, digest, sizeof digest), 64);
    SAME(digest, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    OK(punch_session_accept_file(host.session, event.transfer, destination));
    AWAIT(guest.client, TRANSFER_PROGRESS);
    CHECK(event.transfer == sent && event.member == host.id && event.value == 3 && event.total == 3);
    AWAIT(host.client, TRANSFER_ENDED);
    IS(event.error, PUNCH_OK);
    IS(punch_session_file_digest(host.session, event.transfer, digest, sizeof digest), PUNCH_E_NOT_FOUND);
    file = fopen(destination, "r");
    CHECK(file && fgets(text, sizeof text, file) && fclose(file) == 0);
    SAME(text, "abc");
    AWAIT(guest.client, TRANSFER_ENDED);

    OK(punch_session_send_file_to(guest.session, host.id, source, "second", NULL));
    AWAIT(host.client, FILE_OFFERED);
    SAME(data, "second");
    OK(punch_session_cancel_transfer(host.session, event.transfer, 0));
    AWAIT(guest.client, TRANSFER_ENDED);
    IS(event.error, PUNCH_E_FILE_DECLINED);
}
