import {
  byId, createBadge, createElement, drawBars, drawTable, drawTile, formatBytes, formatCount,
  formatDuration, formatLabel, formatPercent, formatSeconds, setChildren,
} from "./draw.js";

const pollInterval = 1000, historyDuration = 5 * 60_000, requestTimeout = 5000;
// Listing sessions costs a full server some milliseconds, so it is done less often.
const pollsPerList = 5;
// Rates are averaged over rateWindow milliseconds, to smooth them on a small server.
const rateWindow = 5000;

let history = []; // snapshots, oldest first
let pages = [""]; // the first code of each page up to the current one
let nextPage;

async function fetchJSON(path) {
  const response = await fetch(`status/${path}`, {signal: AbortSignal.timeout(requestTimeout)});
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const getSamples = (snapshot, name) => snapshot.metrics[name] ?? [];

function sumMetric(snapshot, name, labels = {}) {
  const matches = sample => Object.entries(labels).every(([label, value]) => sample.labels[label] === value);
  return getSamples(snapshot, name).filter(matches).reduce((total, sample) => total + sample.value, 0);
}

const buildSeries = value => history.map(snapshot => [snapshot.time, value(snapshot)]);

// computeRates returns the increase per second of the counter name, as a series.
const computeRates = name => buildSeries(snapshot => {
  const earlier = history.findLast(other => other.time <= snapshot.time - rateWindow) ?? history[0];
  return 1000 * (sumMetric(snapshot, name) - sumMetric(earlier, name)) / (snapshot.time - earlier.time);
});

const formatLatest = (points, format) => Number.isFinite(points.at(-1)[1]) ? format(points.at(-1)[1]) : "–";

const directShare = (snapshot, labels) =>
  sumMetric(snapshot, "rendezvous_connections_total", {...labels, path: "direct"}) / sumMetric(snapshot, "rendezvous_connections_total", labels);

function drawHeader(now) {
  const key = now.key_expires ? `expires ${now.key_expires.slice(0, 10)}` : "never expires";
  const memory = sumMetric(now, "process_resident_memory_bytes");
  setChildren(byId("about"), [`up ${formatDuration(now.time - Date.parse(now.started))}`, memory && formatBytes(memory), `key ${now.key_lineage}, ${key}`].filter(Boolean).join(" · "));
  byId("about").title = now.version;
  setChildren(byId("url"), now.url);
  setChildren(byId("warnings"), ...(now.warnings ?? []).map(({text, fatal}) => createElement("li", fatal ? "bad" : "warn", text)));
}

function drawTiles(now) {
  const drawGauge = (id, name, note) => drawTile(id, formatCount(sumMetric(now, name)), note, buildSeries(snapshot => sumMetric(snapshot, name)));
  drawGauge("players", "rendezvous_clients", `${formatCount(sumMetric(now, "rendezvous_pairs"))} pairs introduced`);
  drawGauge("sessions", "rendezvous_sessions", "codes that can be joined");
  drawGauge("migrations", "rendezvous_migrations_total", `${formatCount(sumMetric(now, "rendezvous_migrations_total", {reason: "host_lost"}))} for a lost host`);
  const joins = computeRates("rendezvous_joins_total"), relayed = computeRates("relay_forwarded_bytes_total");
  drawTile("joins", formatLatest(joins, rate => formatCount(60 * rate)), `${formatCount(sumMetric(now, "rendezvous_joins_total"))} in all`, joins);
  drawTile("relayed", formatLatest(relayed, rate => `${formatBytes(rate)}/s`), `${formatCount(sumMetric(now, "relay_allocations"))} allocations here`, relayed);
  drawTile("direct", formatPercent(directShare(now)), `of ${formatCount(sumMetric(now, "rendezvous_connections_total"))} connections`, buildSeries(directShare));
}

function drawOutcomes(now) {
  const all = sumMetric(now, "rendezvous_joins_total");
  const seen = getSamples(now, "rendezvous_joins_total").filter(({value}) => value).sort((a, b) => b.value - a.value);
  drawBars("outcomes", seen.map(({labels: {outcome}, value}) =>
    ({label: formatLabel(outcome), share: value / all, figure: formatCount(value), tone: outcome === "accepted" ? "good" : "warn"})), "Nobody has joined yet.");
}

const noReports = "No player has reported a connection yet.";

function drawNATs(now) {
  const kinds = new Set(getSamples(now, "rendezvous_connections_total").filter(({value}) => value).map(({labels}) => labels.nat));
  drawBars("nats", [...kinds].map(nat => {
    const share = directShare(now, {nat});
    return {label: nat, share, figure: `${formatPercent(share)} of ${formatCount(sumMetric(now, "rendezvous_connections_total", {nat}))}`};
  }), noReports);
}

function drawTimes(now) {
  const buckets = getSamples(now, "rendezvous_connect_seconds_bucket"), all = buckets.at(-1).value;
  const rows = buckets.map(({labels, value}, i) => {
    const share = (value - (buckets[i - 1]?.value ?? 0)) / all;
    return {label: i === buckets.length - 1 ? "longer" : `≤ ${formatSeconds(Number(labels.le))}`, share, figure: formatPercent(share)};
  });
  drawBars("times", rows.slice(rows.findIndex(row => row.share), rows.findLastIndex(row => row.share) + 1), noReports);
}

function drawBudget(now) {
  const low = now.warnings?.some(({kind}) => kind.startsWith("budget_"));
  const createMeterRow = (label, spent, allowed) =>
    ({label, share: allowed ? spent / allowed : 1, figure: `${formatBytes(spent)} of ${formatBytes(allowed)}`, tone: low ? "bad" : ""});
  const month = sumMetric(now, "budget_month_bytes"), day = sumMetric(now, "budget_day_bytes"), lists = sumMetric(now, "budget_list_day_bytes");
  drawBars("budget", month ? [
    createMeterRow("today", day - sumMetric(now, "budget_day_left_bytes"), day),
    createMeterRow("lists", lists - sumMetric(now, "budget_list_day_left_bytes"), lists),
    createMeterRow("month", sumMetric(now, "budget_month_spent_bytes"), month),
  ] : [], "There is no limit.");
}

const formatUTC = time => `${new Date(time).toISOString().slice(0, 16).replace("T", " ")} UTC`;

function describeForecast(now, {ends_at, returns_at}) {
  if (returns_at) return createBadge(`spent until ${formatUTC(returns_at)}`, "bad");
  if (!ends_at) return createBadge("lasts the month", "good");
  return createBadge(`ends in ${formatDuration(Date.parse(ends_at) - now.time)}, at ${formatUTC(ends_at)}`, "warn");
}

const shareTones = {within_share: "good", using_surplus: "warn", limited: "bad"};
const maxGameRows = 5;

function drawSpending(now) {
  byId("spending").hidden = byId("spenders").hidden = !now.budget;
  if (!now.budget) return;
  drawTable("forecast-rows", ["games", "lists"].map(name => {
    const report = now.budget[name];
    return [name, formatBytes(report.month_bytes), `${formatBytes(report.bytes_per_second)}/s`, describeForecast(now, report)];
  }));
  drawTable("spender-rows", now.budget.spenders.map(s => [
    s.address.replace("/32", ""), ...[s.month_bytes, s.game_bytes, s.share_bytes, s.list_bytes].map(formatBytes), createBadge(formatLabel(s.state), shareTones[s.state]),
  ]), "Nobody yet.");
  const games = getSamples(now, "relay_game_bytes_total").toSorted((a, b) => b.value - a.value).slice(0, maxGameRows);
  drawBars("games", games.map(({labels, value}) =>
    ({label: labels.game || "no name", share: value / sumMetric(now, "relay_game_bytes_total"), figure: formatBytes(value)})), "Nothing has been relayed yet.");
}

function drawRelays(now) {
  drawTable("relay-rows", now.relays.map(({address, state, usable, budget_left}) =>
    [address, createBadge(formatLabel(state), usable ? "good" : "bad"), formatPercent(["silent", "unknown"].includes(state) ? NaN : budget_left / 100)]));
}

function drawNodes({nodes = []}) {
  byId("nodes").hidden = nodes.length < 2;
  setChildren(byId("nodes").querySelector("h2"), `${nodes.length} nodes; this page counts only its own`);
  setChildren(byId("node-list"), ...nodes.map(address => createBadge(address, "good")));
}

// listSessions shows the page that starts at the last of pageCodes, and keeps pageCodes for the Previous button.
async function listSessions(pageCodes) {
  const before = pages, {sessions, next} = await fetchJSON(`sessions.json?from=${encodeURIComponent(pageCodes.at(-1))}`);
  if (pages !== before) return; // the operator changed the page during the request
  pages = pageCodes;
  nextPage = next;
  byId("previous").disabled = pages.length === 1;
  byId("next").disabled = !next;
  drawTable("session-rows", sessions.map(s => [
    s.code, s.name || "–", `${s.game} ${s.version}`.trim() || "–", s.max_players ? `${s.players} / ${s.max_players}` : `${s.players}`,
    createBadge(s.phase, s.phase === "playing" ? "good" : ""), s.public ? "public" : "private", s.created ? formatDuration(history.at(-1)?.time - Date.parse(s.created)) : "–",
  ]), "None.");
}

function goToPage(pageCodes) {
  listSessions(pageCodes).then(() => setChildren(byId("find-note")), error => setChildren(byId("find-note"), error.message));
}

byId("next").onclick = () => goToPage([...pages, nextPage]);
byId("previous").onclick = () => goToPage(pages.slice(0, -1));
byId("find").onsubmit = event => {
  event.preventDefault();
  const code = event.target.code.value.trim();
  goToPage(code ? ["", code] : [""]);
};

function setConnectionState(text, tone) {
  setChildren(byId("pulse"), text);
  byId("pulse").className = `pill ${tone}`;
  document.body.classList.toggle("stale", tone === "bad");
}

async function pollStatus(withSessions) {
  const now = await fetchJSON("now.json");
  now.time = Date.parse(now.now);
  // A restart resets every counter.
  history = [...history.filter(old => old.started === now.started && old.time > now.time - historyDuration), now];
  for (const draw of [drawHeader, drawTiles, drawOutcomes, drawNATs, drawTimes, drawBudget, drawSpending, drawRelays, drawNodes]) draw(now);
  if (withSessions) await listSessions(pages);
}

for (let pollCount = 0; ; pollCount++) {
  await new Promise(requestAnimationFrame); // which waits while the tab is hidden
  try {
    await pollStatus(pollCount % pollsPerList === 0);
    setConnectionState("Live", "good");
  } catch (error) {
    console.warn(error);
    setConnectionState("No answer", "bad");
  }
  await new Promise(resume => setTimeout(resume, pollInterval));
}
