-- The log of changes to the players outside the tier. Clients count from it, and compact it into the summary.
-- An entry is two doubles, the old sort value and the new one, with infinity for none. Each append ends in a
-- checksum entry: two equal values above every sort value, which depend on all earlier checksums. A client
-- that finds its last checksum at the same offset has therefore missed nothing, even across a failover.
local log = {}

function log.compute_checksum(previous_checksum, time_us)
  local chain = (struct.unpack("<d", previous_checksum) - 2 ^ 60) / 256 * 31
  return struct.pack("<d", 2 ^ 60 + (chain + time_us % 2 ^ 47) % 2 ^ 47 * 256)
end

-- Returns the length at which a log is due for compaction. A longer log costs readers more and writers less.
function log.get_compaction_threshold(outside_count)
  return outside_count < 2048 and 4096 or outside_count < 65536 and 2 * outside_count or 131072
end

-- Returns whether the writer that extended the log from `old_bytes` is to compact it. One writer is chosen,
-- and in case that one dies, another after each further half of the threshold. Past four times it, all are.
function log.is_compaction_due(old_bytes, log_bytes, outside_count)
  local limit = log.get_compaction_threshold(outside_count)
  return log_bytes >= limit and (log_bytes - log_bytes % (limit / 2) > old_bytes or log_bytes >= 4 * limit)
end

-- Returns the log after the caller's position and false, or the whole log and the summary if that is gone.
function log.read_since(log_key, summary_key, known_bytes, known_checksum)
  local tail = known_bytes > 0 and redis.call("GETRANGE", log_key, known_bytes - 8, -1)
  if tail and string.sub(tail, 1, 8) == known_checksum then
    return string.sub(tail, 9), false
  end
  return redis.call("GET", log_key) or "", redis.call("GET", summary_key) or ""
end

--% if not is_prepared
-- Appends `entries` to the log under `prefix`, updates the length and checksum in `position`, and returns
-- the bytes appended.
function log.append_entries(prefix, position, entries)
  local time_us = require("shard").sent_us or require("common").get_time_us()
  local checksum = log.compute_checksum(position.log_checksum, time_us)
  entries[#entries + 1] = checksum .. checksum
  local text = table.concat(entries)
  position.log_bytes, position.log_checksum = redis.call("APPEND", prefix .. "log", text), checksum
  return text
end

-- Appends a period's pending entries.
function log.flush_entries(period)
  local state = period.state
  local old_bytes = state.log_bytes
  period.old_log_checksum = state.log_checksum
  period.appended = log.append_entries(period.key_prefix, state, period.log_entries)
  period.log_entries = false
  period.compaction_due =
    log.is_compaction_due(old_bytes, state.log_bytes, state.player_count - state.tier_size)
end

-- As `read_since`, for the position in the period's assumptions. It reads nothing that the script knows.
function log.read_missing_data(period)
  local state, known_bytes, known_checksum = period.state, period.assumptions[5], period.assumptions[6]
  if known_bytes == state.log_bytes and known_checksum == state.log_checksum then
    return "", false
  elseif
    period.appended
    and known_bytes == state.log_bytes - #period.appended
    and known_checksum == period.old_log_checksum
  then
    return period.appended, false
  end
  local prefix = period.key_prefix
  return log.read_since(prefix .. "log", prefix .. "summary", known_bytes, known_checksum)
end
--% endif

return log
