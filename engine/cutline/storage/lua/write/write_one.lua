-- Applies one row in the common case, as straight-line code that is rendered for the board's shape and the
-- call (see storage/linker.py). Redis builds every table and function anew on each call, which costs more
-- than the commands do, so this script keeps its data in local variables.
--
-- It handles a row whose scores stay clear of the cutoffs, the cached top and the neighbour sample, in
-- periods that have no pending work. In every other case it falls back to write_rows.lua before its first
-- write. That script also explains a rejection and recognises a resend.
--   KEYS        revision, fence, writers, periods, bans; then state, tier, log, summary, sample and page of
--               each period; then the idempotency keys, if the row has one
--   ARGV[3]     the action: submit, set or remove
--   ARGV[4]     the struct that is unpacked below, then the bucket count that each page key assumes
--   ARGV[5..7]  the encoded id, its template and its suffix
--   ARGV[8]     the entry for idempotency.lua, if the row has an idempotency key
-- The reply is the struct that is packed at the end, which describes the first period, and then the part of
-- its log that the caller lacks. If the caller's copy is unusable, the reply is {struct .. log, summary}.
-- After a fallback it is {the reply of write_rows.lua}.
-- luacheck: ignore 211 231 311 411 511 581 (it sees every template branch at once)
local shard = require("shard")
local records = require("record")
local page_access = require("page_access")
local header = require("header")
local log = require("log")
--% if action != "remove"
local apply_keep_rule = require("keep_rule")
--% endif

local rules, call, pack, KEYS, INFINITY = shard.rules, redis.call, struct.pack, KEYS, math.huge
local encoded_id, template, suffix = ARGV[5], ARGV[6], ARGV[7]
local writer, sequence, sent_us, hash, given_value, timestamp_us, known_bytes, known_checksum, cursor =
  struct.unpack("<c8dddddIc8", ARGV[4])

-- See writers.lua for the fields.
local stored = call("HMGET", KEYS[3], writer, "stamp", "tidy", "sealed", "keyed", "no_bans")
if not stored[1] or stored[3] or stored[4] or cmsgpack.unpack(stored[1]) >= sequence then
  return require("fall_back")()
elseif stored[5] and stored[5] + (rules.idempotency_window + 1) * 1e6 < sent_us then
  return require("fall_back")()
end
--% if action != "remove"
if not stored[6] and call("SISMEMBER", KEYS[5], encoded_id) == 1 then
  return require("fall_back")()
end
--% endif
--% if has_key
local idempotency, key_entry = require("idempotency"), cmsgpack.unpack(ARGV[8])
if idempotency.check_key(key_entry) then
  return require("fall_back")()
end
--% endif

local latest_us, event_time_us = tonumber(stored[2]) or 0, false
--% if timestamp == "event"
event_time_us = timestamp_us
--% elif timestamp == "arrival"
timestamp_us = math.max(latest_us, sent_us) + 1
--% endif
latest_us = event_time_us and latest_us or math.max(latest_us, timestamp_us)

-- Each period is checked in a block of its own, inside that of the period before it. The blocks then store
-- their changes from the innermost outwards, so nothing is written until every period has accepted the row.
local first_key, compaction_mask = 0, 0
--% if action == "remove"
local removed = {}
--% endif
--% for index in range(period_count)
do
  local keys = first_key + 6
  first_key = keys
  local values = call("MGET", KEYS[1], KEYS[keys], KEYS[keys + 5])
  if values[1] ~= rules.revision or not values[2] or string.byte(values[2]) ~= header.FORMAT then
    return require("fall_back")()
  end
  -- stylua: ignore
  local _, flag, player_count, fraction_count, log_bytes, change_count, log_checksum, bucket_count, tier_size,
    stride, admission_cutoff, exact_cutoff, top_cutoff = struct.unpack(header.STRUCT_FORMAT, values[2])
  local assumed_count
  assumed_count, cursor = struct.unpack("<I", ARGV[4], cursor)
  if flag > 0 or bucket_count ~= assumed_count then
    return require("fall_back")()
  end

  local old_record, position = page_access.find_record(values[3], template, suffix)
  local old_value, value, record = old_record and records.get_sort_value(old_record), false, false
  local is_changed = old_record
  --% if action != "remove"
  local new_timestamp_us
  value, new_timestamp_us =
    apply_keep_rule(given_value, nil, timestamp_us, event_time_us, old_value, old_record)
  if value == nil or player_count >= 2 ^ 31 - 1 then
    return require("fall_back")()
  end
  is_changed = value
  record = value
    and records.encode_record(
      value,
      nil,
      new_timestamp_us,
      value == 0 and given_value ~= 0,
      nil,
      nil,
      old_record
    )
  --% endif

  -- `from` and `to` are the sort values that leave and enter the counts outside the tier.
  local from, to = old_value or INFINITY, value or INFINITY
  local best = from < to and from or to
  local leaves_tier, enters_tier = from < exact_cutoff, to < exact_cutoff
  if best <= admission_cutoff and best < INFINITY then
    --% if not handles_tier
    do
      return require("fall_back")()
    end
    --% endif
    local is_on_cutoff = (old_value and not leaves_tier and from <= admission_cutoff)
      or (value and not enters_tier and to <= admission_cutoff)
    if is_on_cutoff or (is_changed and best <= top_cutoff) then
      return require("fall_back")()
    end
  end
  if is_changed then
    from, to = leaves_tier and INFINITY or from, enters_tier and INFINITY or to
    tier_size = tier_size + (enters_tier and 1 or 0) - (leaves_tier and 1 or 0)
    player_count = player_count + (value and 1 or 0) - (old_value and 1 or 0)
    -- The remainder is NaN if the period has no counts yet, because its stride is then 0.
    if (from < INFINITY or to < INFINITY) and not (hash % stride > 0) then
      return require("fall_back")()
    end
  end
  if header.has_due_work(player_count, tier_size, bucket_count, exact_cutoff) then
    return require("fall_back")()
  end
  --% endfor

  --% if has_key
  idempotency.record_key(key_entry, {})
  idempotency.record_last_use()
  --% endif
  --% for index in range(period_count)|reverse
  local appended, old_log_bytes, old_checksum = "", log_bytes, log_checksum
  local member
  compaction_mask = compaction_mask * 2
  if is_changed then
    page_access.write_record(KEYS[keys + 5], values[3], old_record, position, template, suffix, record)
    if leaves_tier then
      call("ZREM", KEYS[keys + 1], require("member").build_member(encoded_id, old_record))
    end
    if enters_tier then
      member = require("member").build_member(encoded_id, record)
      call("ZADD", KEYS[keys + 1], value, member)
    end
    if from < INFINITY or to < INFINITY then
      log_checksum = log.compute_checksum(log_checksum, sent_us)
      appended = pack("<ddc8c8", from, to, log_checksum, log_checksum)
      log_bytes = call("APPEND", KEYS[keys + 2], appended)
      if log.is_compaction_due(old_log_bytes, log_bytes, player_count - tier_size) then
        compaction_mask = compaction_mask + 1
      end
    end
    fraction_count = fraction_count
      + (value and value % 1 ~= 0 and 1 or 0)
      - (old_value and old_value % 1 ~= 0 and 1 or 0)
    -- A plain count could repeat after a failover, and readers would take the period for unchanged.
    change_count = math.max(change_count + 1, sent_us)
    -- stylua: ignore
    call("SETRANGE", KEYS[keys], "2", pack("<IIIdc8II", player_count, fraction_count, log_bytes, change_count,
      log_checksum, bucket_count, tier_size))
    --% if action == "remove"
    removed[#removed + 1] = { 1, string.sub(KEYS[keys], #shard.key_prefix + 1, -#":state" - 1), old_value }
    --% endif
  end
  --% if index == 0
  --% if action == "remove"
  local entry = cmsgpack.pack(sequence, sent_us, removed[1] and { 1, {}, removed, {}, {}, 0 } or 1, false)
  value = #removed
  --% else
  value = value or old_value
  local entry = cmsgpack.pack(sequence, sent_us, 1, { value == old_value or old_record })
  --% endif
  call("HSET", KEYS[3], writer, entry, "stamp", latest_us)

  local ahead, better, not_worse, old_not_worse, tail, summary = -1, 0, 0, -1, "", false
  --% if report
  if value < exact_cutoff then
    member = member or require("member").build_member(encoded_id, old_record)
    ahead, better, not_worse = require("order").count_member(KEYS[keys + 1], value, member)
  end
  if leaves_tier and value ~= old_value then
    old_not_worse = call("ZCOUNT", KEYS[keys + 1], "-inf", old_value)
  end
  if value > admission_cutoff or (old_value and not leaves_tier) then
    if known_bytes == old_log_bytes and known_checksum == old_checksum then
      tail = appended
    else
      tail, summary = log.read_since(KEYS[keys + 2], KEYS[keys + 3], known_bytes, known_checksum)
    end
  end
  --% endif
  -- stylua: ignore
  local reply = pack("<ddIIiIIiBc0", value, old_value or INFINITY, player_count, tier_size, ahead, better,
    not_worse, old_not_worse, compaction_mask, tail)
  return summary and { reply, summary } or reply
  --% endif
end
--% endfor
