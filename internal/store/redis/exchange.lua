-- One exchange between a node and the store. It renews the node's lease, reads the change log from
-- the node's position, and executes the node's writes only if that read brings the node up to date.
-- docs/redis.md describes the keys. Times are in microseconds.
--
-- exchange.go defines LEASE, ORPHAN_TTL, RECOVERY_PERIOD, OUTAGE_THRESHOLD, LEADER_TTL_MS,
-- LOG_LENGTH, FULL_LOG_TTL_MS and PAGE_SIZE.

local STATE, ENTRIES, NODES, LOG = unpack(KEYS, 1, 4)
local nodeID, sequence, address, nodeRecord, root, knownEpoch, position, knownVersion,
  scanCursor, knownRevision, offeredRevision, offeredRules, leaving = unpack(ARGV, 1, 13)
local FIRST_OP = 14

local function formatInteger(number) return string.format('%.0f', number) end

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local saved = redis.call('HMGET', STATE, 'root', 'epoch', 'revision', 'founded', 'count', 'seen', 'settled', 'stamp')
local serviceRoot, epoch, revision = saved[1], saved[2], saved[3] or ''
local rootSetAt, count = tonumber(saved[4]) or 0, tonumber(saved[5])
local lastCallAt, recoveryEnd = tonumber(saved[6]) or now, tonumber(saved[7]) or 0
local version = math.max(now, tonumber(saved[8]) or 0, tonumber(knownVersion))
local isReturning = position ~= ''

-- Leases

local leases = {}
local nodeFields = redis.call('HGETALL', NODES)
for i = 1, #nodeFields, 2 do
  local expiresAt, lastSequence, nodeAddress, recordOffset = struct.unpack('>I8I8s', nodeFields[i + 1])
  leases[nodeFields[i]] = { expiresAt = expiresAt, sequence = lastSequence, address = nodeAddress, nodeRecord = nodeFields[i + 1]:sub(recordOffset) }
end

local function isLive(id) return leases[id] ~= nil and leases[id].expiresAt > now end

local function setLeaseExpiry(id, expiresAt)
  local lease = leases[id]
  lease.expiresAt = expiresAt
  redis.call('HSET', NODES, id, struct.pack('>I8I8s', expiresAt, lease.sequence, lease.address) .. lease.nodeRecord)
end

-- A call that timed out at its node may still arrive, after later ones.
if leases[nodeID] and leases[nodeID].sequence >= tonumber(sequence) then
  return redis.error_reply('OVERTAKEN by a later call')
end

-- At maxmemory, Redis rejects a command that may allocate only if it is the script's first write.
-- The HSET detects that state. After the HDEL every write is accepted, so that leases and deletions
-- go on, and the script itself must add no entry while isFull.
local probe = redis.pcall('HSET', STATE, 'probe', '')
local isFull = type(probe) == 'table' and probe.err:find('OOM', 1, true) ~= nil
if type(probe) == 'table' and not isFull then return probe end
redis.call('HDEL', STATE, 'probe')

if serviceRoot and serviceRoot ~= root then
  -- A new node may be the first to reach an emptied Redis. During the recovery period, nodes
  -- that were connected before take precedence over it.
  if not (isReturning and now < rootSetAt + RECOVERY_PERIOD) then
    for id in pairs(leases) do
      if id ~= nodeID and isLive(id) then return redis.error_reply('OTHERROOT has living nodes') end
    end
  end
  for id in pairs(leases) do setLeaseExpiry(id, math.min(leases[id].expiresAt, lastCallAt)) end
  redis.call('HDEL', STATE, 'revision', 'rules')
  revision = ''
end
if serviceRoot ~= root then redis.call('HSET', STATE, 'root', root, 'founded', isReturning and 0 or now) end

-- The other nodes whose leases were live at the previous call.
local previouslyLive = {}
for id, lease in pairs(leases) do
  if id ~= nodeID and lease.expiresAt > lastCallAt then
    if sequence == '1' and lease.address == address then
      setLeaseExpiry(id, math.min(lease.expiresAt, now))
    else
      previouslyLive[#previouslyLive + 1] = id
    end
  end
end

-- Change log

-- The newest of the old changes stays, since it is the position of every idle node. The log is
-- trimmed by length, because MINID needs Redis 6.2.
if isFull then
  local oldCount = #redis.call('XRANGE', LOG, '-', formatInteger(now / 1000 - FULL_LOG_TTL_MS), 'COUNT', PAGE_SIZE)
  if oldCount > 1 then redis.call('XTRIM', LOG, 'MAXLEN', redis.call('XLEN', LOG) - oldCount + 1) end
end

if not epoch or count ~= redis.call('HLEN', ENTRIES) then epoch = formatInteger(now) end
local records = isReturning and redis.call('XRANGE', LOG, position, '+', 'COUNT', PAGE_SIZE + 1) or {}
local found = records[1] ~= nil and records[1][1] == position
-- A position that was merely trimmed is older than every entry of the log. Any other missing
-- position means that Redis lost data.
local dataLost = isReturning and (epoch ~= knownEpoch or
  not found and (redis.call('EXISTS', LOG) == 0 or #redis.call('XRANGE', LOG, '-', position, 'COUNT', 1) > 0))
local reload = dataLost or not found or not leases[nodeID]

if dataLost and now >= recoveryEnd or now - lastCallAt > OUTAGE_THRESHOLD and #previouslyLive > 0 then
  recoveryEnd = now + RECOVERY_PERIOD
  for _, id in ipairs(previouslyLive) do setLeaseExpiry(id, math.max(leases[id].expiresAt, recoveryEnd)) end
end

local changes = {}
local current = not reload and #records <= PAGE_SIZE
if not reload then
  for i = 2, #records do
    position = records[i][1]
    changes[#changes + 1], changes[#changes + 2] = records[i][2][1], records[i][2][2]
  end
end

local function appendToLog(kind, payload)
  local id = redis.call('XADD', LOG, 'MAXLEN', '~', LOG_LENGTH, '*', kind, payload)
  if current or reload then position = id end
end

local revived = not isLive(nodeID)
leases[nodeID] = { sequence = tonumber(sequence), address = address, nodeRecord = nodeRecord }
setLeaseExpiry(nodeID, leaving == '1' and now or now + LEASE)
if reload or revived or leaving == '1' then appendToLog('node', nodeID) end

-- A node replaces only rules that it has read, and so has been able to merge.
if offeredRevision > revision and knownRevision >= revision then
  revision = offeredRevision
  redis.call('HSET', STATE, 'revision', revision, 'rules', offeredRules)
  appendToLog('rules', revision)
end

-- Writes. Each takes a code, a record and the stored record, and returns an outcome and a record.

local NO_OWNER = string.rep('\0', 32)
local function holderOf(record) return record:sub(1, 8) end
local function versionOf(record) return (struct.unpack('>I8', record, 9)) end
local function ownerOf(record) return record:sub(17, 48) end

local function storeRecord(code, record, stored)
  if isFull and not stored then return 'full', record end
  redis.call('HSET', ENTRIES, code, record)
  appendToLog('filed', code .. record)
  return 'done', record
end

local function storeNewVersion(code, record, stored)
  if stored and holderOf(stored) == nodeID and stored:sub(17) == record:sub(17) then return 'done', stored end
  version = version + 1
  return storeRecord(code, nodeID .. struct.pack('>I8', version) .. record:sub(17), stored)
end

local function deleteRecord(code, last)
  redis.call('HDEL', ENTRIES, code)
  appendToLog('released', code .. last)
  return 'done', ''
end

local ops = {}

function ops.claim(code, record, stored)
  if not stored or holderOf(stored) ~= nodeID then
    if now < recoveryEnd then return 'settling', '' end
    if stored and isLive(holderOf(stored)) and (ownerOf(stored) == NO_OWNER or ownerOf(stored) ~= ownerOf(record)) then
      return 'taken', stored
    end
  end
  return storeNewVersion(code, record, stored)
end

function ops.put(code, record, stored)
  if stored and holderOf(stored) ~= nodeID then return 'taken', stored end
  return storeNewVersion(code, record, stored)
end

-- After a rollback Redis may hold a previous holder's record, so the higher version wins.
function ops.refile(code, record, stored)
  if stored and versionOf(stored) >= versionOf(record) then return holderOf(stored) == nodeID and 'done' or 'taken', stored end
  if now < recoveryEnd and not isFull then recoveryEnd = math.max(recoveryEnd, now + RECOVERY_PERIOD / 4) end
  return storeRecord(code, record, stored)
end

function ops.release(code, last, stored)
  if stored and holderOf(stored) ~= nodeID then return 'taken', stored end
  return deleteRecord(code, last)
end

-- Deletes a record that the caller wrote but does not own, or whose node's lease was removed.
function ops.sweep(code, _, stored)
  if stored and (holderOf(stored) == nodeID or not leases[holderOf(stored)] and now >= recoveryEnd) then return deleteRecord(code, stored) end
  return 'taken', ''
end

local nextKey = 5
local function electLeader()
  local key = KEYS[nextKey]
  nextKey = nextKey + 1
  local leader = redis.call('GET', key)
  if leader and isLive(leader) then return 'done', leader end
  redis.call('SET', key, nodeID, 'PX', LEADER_TTL_MS)
  return 'done', nodeID
end

local results, page = {}, {}
if current then
  for i = FIRST_OP, #ARGV, 3 do
    local kind, code, outcome, record = ARGV[i], ARGV[i + 1], 'done', ''
    if kind == 'lead' then
      outcome, record = electLeader()
    elseif kind ~= 'sync' then
      outcome, record = ops[kind](code, ARGV[i + 2], redis.call('HGET', ENTRIES, code))
    end
    results[#results + 1], results[#results + 2] = outcome, record
  end
  if scanCursor ~= '' then
    scanCursor, page = unpack(redis.call('HSCAN', ENTRIES, scanCursor, 'COUNT', PAGE_SIZE))
    if scanCursor == '0' then scanCursor = '' end
  end
end

-- The reply: lists of strings.

local nodes = {}
for id, lease in pairs(leases) do
  if now - lease.expiresAt >= ORPHAN_TTL and now >= recoveryEnd then
    redis.call('HDEL', NODES, id)
  else
    nodes[#nodes + 1], nodes[#nodes + 2] = lease.nodeRecord, formatInteger(lease.expiresAt - now)
  end
end

redis.call('HSET', STATE, 'epoch', epoch, 'count', redis.call('HLEN', ENTRIES),
  'seen', formatInteger(now), 'settled', formatInteger(recoveryEnd), 'stamp', formatInteger(version))
local rules = revision > knownRevision and redis.call('HGET', STATE, 'rules') or ''
local status = reload and 'reload' or current and 'current' or 'behind'
return { { status, epoch, position, scanCursor, formatInteger(math.max(recoveryEnd - now, 0)), revision, rules, isFull and '1' or '' }, nodes, changes, results, page }
