import assert from "node:assert/strict";
import { hash } from "node:crypto";
import { test, type TestContext } from "node:test";
import { parseInvite, type Session, type SessionOptions } from "punchthrough";
import { createClient, decodeText, encodeText, nextEvent, slowMachine, waitUntil } from "./harness.ts";

async function startPair(t: TestContext, options?: SessionOptions) {
  const [hostClient, guestClient] = [await createClient(t), await createClient(t)];
  const host = await hostClient.host({ ...slowMachine, playerName: "Ann", ...options });
  const guest = await guestClient.join(host.code, { playerName: "Bo" });
  await waitUntil(() => host.getStats(guest.me));
  return { host, guest, hostClient, guestClient };
}

function collectTexts(session: Session): string[] {
  const texts: string[] = [];
  session.addEventListener("message", ({ data, toHost, fromHost }) => {
    texts.push(`${decodeText(data)}${toHost ? " to host" : ""}${fromHost ? " from host" : ""}`);
  });
  return texts;
}

test("a listed session keeps its game's keys, and is found by a quick match", async (t) => {
  const properties = Object.fromEntries([["mapName", "dust"], ["game_mode", "ctf"], ["__proto__", "x"], ["rtt_us", "5"]]) as Record<string, string>;
  const [first, second] = [await createClient(t), await createClient(t)];
  const host = await first.quickMatch({ ...slowMachine, name: "Friday", properties, playerProperties: properties });
  const { listings, total } = await second.list({ filters: ["mapName = dust"], order: "name" });
  assert.deepEqual([total, listings[0]?.code, listings[0]?.maxPlayers, { ...listings[0]?.properties }], [1, host.code, 8, properties]);
  assert.ok(Math.abs(Date.now() - Number(listings[0]?.created)) < 3_600_000);
  assert.equal((await second.list({ filters: ["mapName=ice"] })).total, 0);

  const guest = await second.quickMatch();
  const { member } = await nextEvent(guest, "memberjoined");
  assert.deepEqual([guest.code, member.id, { ...member.properties }], [host.code, host.me, properties]);
  assert.equal(member.properties.constructor, undefined);
});

test("a session has a ping and an invite, and its owner can change", async (t) => {
  const [first, second] = [await createClient(t), await createClient(t)];
  const host = await first.host({ ...slowMachine, isPublic: true, name: "by invite" });
  const { listings } = await second.list({ name: "by invite", order: "ping", maxPingMs: 60_000 });
  assert.ok(Number(listings[0]?.pingMs) > 0);
  const pasted = `join ${host.getInvite()}, please`;
  assert.equal((await parseInvite(pasted)).code, host.code);

  const guest = await second.join(pasted);
  await waitUntil(() => host.getMember(guest.me));
  const changed = nextEvent(guest, "ownerchanged");
  host.transferOwnership(guest.me);
  assert.deepEqual([(await changed).owner, guest.getInfo().owner], [guest.me, guest.me]);
});

test("each kind of send reaches its recipients", async (t) => {
  const { host, guest } = await startPair(t, { teams: [{ name: "red" }, { name: "blue", maxPlayers: 1 }] });
  const [hostTexts, guestTexts] = [collectTexts(host), collectTexts(guest)];
  guest.setTeam("red");
  await waitUntil(() => host.getMember(guest.me)?.team === "red");
  host.batch(() => {
    host.sendToTeam("blue", encodeText("blue"));
    host.sendToTeam("red", encodeText("red"));
    host.sendTo(guest.me, encodeText("one"));
    host.sendToAll(encodeText("all"));
  });
  guest.sendToHost(encodeText("input"));
  await waitUntil(() => guestTexts.length >= 3 && hostTexts.length >= 1);
  assert.deepEqual([guestTexts, hostTexts], [["red from host", "one from host", "all from host"], ["input to host"]]);
});

test("a round runs from ready to a signed result", async (t) => {
  const { host, guest } = await startPair(t, { startReady: 2, loadTimeoutMs: 60_000 });
  const [started, allLoaded, decided] = [nextEvent(guest, "started"), nextEvent(guest, "allloaded"), nextEvent(guest, "decided")];
  const backInLobby = nextEvent(guest, "backinlobby");
  assert.equal(guest.getSignedResult(), undefined);
  for (const session of [host, guest]) session.setReady(true);
  const { round, clockMs } = await started;
  assert.ok(round === 1 && clockMs > 0 && Math.abs(guest.getClockMs() - clockMs) < 120_000);
  await waitUntil(() => host.getInfo().phase === "loading");
  for (const session of [host, guest]) session.setLoaded();
  assert.deepEqual((await allLoaded).late, []);
  await waitUntil(() => host.getInfo().phase === "playing");
  for (const session of [host, guest]) session.reportOutcome("draw");
  assert.equal((await decided).outcome, "draw");
  assert.ok(guest.getSignedResult()?.length);
  host.backToLobby();
  await backInLobby;
  host.start();
  assert.equal((await nextEvent(guest, "started")).round, 2);
});

test("each change to the lobby reaches the other member", async (t) => {
  const { host, guest, guestClient } = await startPair(t, { teams: [{ name: "red" }] });
  assert.throws(guest.setName.bind(guest, "mine"), { code: "not_host" });
  guest.setPlayerProperty("skin", "3");
  guest.setScore(7);
  host.setName("Renamed");
  host.setProperty("map", "ice");
  host.setPublic(true);
  host.setPassword("secret");
  host.setMaxPlayers(3);
  host.setLateJoins(true);
  host.lockTeams(true);
  host.moveToTeam(guest.me, "red");
  await waitUntil(() => guest.getMember(guest.me)?.team === "red" && guest.getMember(guest.me)?.score === 7);
  const { name, properties, isPublic, hasPassword, maxPlayers, lateJoins, teamsLocked } = guest.getInfo();
  assert.deepEqual([name, properties.map, maxPlayers], ["Renamed", "ice", 3]);
  assert.ok(isPublic && hasPassword && lateJoins && teamsLocked);
  assert.deepEqual(guest.getMembers().map((member) => [member.name, member.properties.skin]), [["Ann", undefined], ["Bo", "3"]]);
  assert.equal(guest.getMember(999), undefined);

  const rejoin = () => guestClient.join(host.code, { password: "secret" });
  const left = nextEvent(host, "memberleft");
  host.ban(guest.me, "rude");
  assert.equal((await nextEvent(guest, "ended")).error.code, "banned");
  await assert.rejects(rejoin(), { code: "banned" });
  host.unban((await left).member.key);
  await waitUntil(() => host.getInfo().banned.length === 0);
  const again = await rejoin();
  await waitUntil(() => host.getMember(again.me));
  host.kick(again.me);
  assert.equal((await nextEvent(again, "ended")).error.code, "kicked");
  host.end();
  assert.equal((await nextEvent(host, "ended")).error.code, "ended");
  assert.equal(host.isHost, false);
});

test("a state published in a listener excludes the later messages of a burst", async (t) => {
  const { host, guest } = await startPair(t);
  const oldHostTexts = collectTexts(host);
  host.addEventListener("message", () => {
    if (oldHostTexts.length === 2) host.publishState(encodeText("1 2"));
  });
  const newHostTexts = collectTexts(guest);
  let state = "";
  guest.addEventListener("hostchanged", (event) => (state = decodeText(event.state)));
  guest.batch(() => {
    for (const text of ["1", "2", "3", "4"]) guest.sendToHost(encodeText(text));
  });
  await waitUntil(() => oldHostTexts.length === 4);
  assert.ok(host.getStandbyLagMs() >= 0);
  host.handOver(guest.me);
  await waitUntil(() => newHostTexts.length >= 2);
  assert.deepEqual([guest.isHost, state, newHostTexts], [true, "1 2", ["3 to host", "4 to host"]]);
});

test("a state published before the first listener excludes the messages that wait", async (t) => {
  const { host, guest } = await startPair(t);
  const newHostTexts = collectTexts(guest);
  let state = "";
  guest.addEventListener("hostchanged", (event) => (state = decodeText(event.state)));
  guest.sendToHost(encodeText("early"));
  // Two changes to the lobby take longer than the message.
  for (const score of [1, 2]) {
    guest.setScore(score);
    await waitUntil(() => host.getMember(guest.me)?.score === score);
  }
  host.publishState(encodeText("empty"));
  host.handOver(guest.me);
  await waitUntil(() => guest.isHost);
  guest.sendToHost(encodeText("late"));
  await waitUntil(() => newHostTexts.includes("late to host"));
  assert.deepEqual([state, newHostTexts], ["empty", ["early to host", "late to host"]]);
});

test("a new host cannot publish before a listener has received the state", async (t) => {
  const { host, guest } = await startPair(t);
  host.publishState(encodeText("level 2"));
  host.handOver(guest.me);
  await waitUntil(() => guest.getInfo().host === guest.me);
  assert.equal(guest.isHost, false);
  assert.throws(guest.publishState.bind(guest, encodeText("empty")), { code: "not_host" });
  let state = "";
  guest.addEventListener("hostchanged", (event) => (state = decodeText(event.state)));
  await waitUntil(() => guest.isHost);
  assert.equal(state, "level 2");
});

test("a late joiner gets the snapshot, and takes over when the host closes", async (t) => {
  const host = await (await createClient(t)).host(slowMachine);
  host.publishState(encodeText("level 2"));
  const guest = await (await createClient(t)).join(host.code);
  assert.equal(decodeText((await nextEvent(guest, "snapshot")).state), "level 2");
  const [ended, left] = [nextEvent(host, "ended"), nextEvent(guest, "memberleft")];
  host.close();
  assert.deepEqual([(await ended).error.code, (await left).error.code], ["left", "left"]);
  await waitUntil(() => guest.isHost);
});

test("a party follows its host", async (t) => {
  const { host, guest, hostClient } = await startPair(t);
  const match = await hostClient.quickMatch({ ...slowMachine, party: host });
  const { session } = await nextEvent(guest, "partymoved");
  await nextEvent(session, "hostchanged");
  assert.deepEqual([session.code, session.getMember(session.me)?.name], [match.code, "Bo"]);
});

test("a file is received whole, declined, or ends with its session", async (t) => {
  const { host, guest } = await startPair(t);
  const content = Uint8Array.from({ length: 300_000 }, (_, index) => index % 251);
  let receivedCount = 0;
  host.addEventListener("transferprogress", ({ bytes }) => (receivedCount = bytes));
  const sent = host.sendFileToAll(new File([content], "dust.map"));
  const offer = await nextEvent(guest, "fileoffered");
  assert.deepEqual([offer.from, offer.name, offer.total, offer.digest], [host.me, "dust.map", content.length, hash("sha256", content)]);
  const ended = nextEvent(host, "transferended");
  assert.deepEqual(await (await guest.acceptFile(offer.transfer)).bytes(), content);
  assert.deepEqual([(await ended).transfer, (await ended).error, receivedCount], [sent, undefined, content.length]);
  await assert.rejects(guest.acceptFile(offer.transfer), { code: "not_allowed" });
  assert.throws(host.sendFileToAll.bind(host, content as never), { code: "invalid" });

  host.sendFileTo(guest.me, new Blob([content]), "unwelcome");
  guest.cancelTransfer((await nextEvent(guest, "fileoffered")).transfer);
  assert.equal((await nextEvent(host, "transferended")).error?.code, "file_declined");

  host.sendFileTo(guest.me, new Blob([content]));
  const download = guest.acceptFile((await nextEvent(guest, "fileoffered")).transfer);
  guest.close();
  await assert.rejects(download, { code: "left" });
});
