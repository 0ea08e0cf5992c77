-- A period's segment log has every change to a player who is in a segment. Scripts only append to it. Clients
-- compute segment ranks from it, and partition it by segment when it is full.
--
-- An append is one MessagePack array with five values per change: the old and the new sort value (infinity
-- for none), the encoded id, and the old and the new record (false for none). It ends with a trailer, a
-- MessagePack string that contains the log's epoch (which each partitioning renews), a checksum as in
-- log.lua, the length at which partitioning is due, the `segment_exact` of the last partitioning, and whether
-- that left work for the next.
local shard = require("shard")

local segment_log = { TRAILER = "<Bc8dIIB", TRAILER_BYTES = 26 }
local INFINITY, STRING_OF_25, FIRST_LIMIT = math.huge, 185, 16384

function segment_log.add_change(period, old_sort_value, sort_value, encoded_id, old_record, record)
  local changes, length = period.segment_changes, period.segment_change_length
  if not changes then
    changes, length = {}, 0
    period.segment_changes = changes
  end
  changes[length + 1], changes[length + 2], changes[length + 3] =
    old_sort_value or INFINITY, sort_value or INFINITY, encoded_id
  changes[length + 4], changes[length + 5], period.segment_change_length =
    old_record or false, record or false, length + 5
end

-- Appends the pending changes, or the caller's `packed` ones. `unfinished` requests partitioning at once. As
-- in log.lua, one writer is told to partition a full log, and more writers as it keeps growing.
function segment_log.flush_changes(period, unfinished, packed)
  local key, now_us = period.key_prefix .. "segments:log", shard.sent_us or require("common").get_time_us()
  local last = redis.call("GETRANGE", key, "-26", "-1")
  local _, epoch, chain, limit, exact, has_more_work
  if last == "" then
    epoch, chain, limit = struct.pack("<d", require("common").get_time_us()), 0, FIRST_LIMIT
    exact, has_more_work = require("segment_rules").exact, 0
  else
    _, epoch, chain, limit, exact, has_more_work = struct.unpack(segment_log.TRAILER, last)
  end
  chain, has_more_work = (chain * 31 + now_us % 2 ^ 47) % 2 ^ 47, unfinished and 1 or has_more_work
  local trailer = struct.pack(segment_log.TRAILER, STRING_OF_25, epoch, chain, limit, exact, has_more_work)
  local text = (packed or cmsgpack.pack(period.segment_changes or {})) .. trailer
  local length = redis.call("APPEND", key, text)
  local crossed = length - length % (limit / 2) > length - #text
  period.segment_changes = nil
  period.partition_due = unfinished or (length >= limit and (crossed or length >= 4 * limit))
end

function segment_log.delete_all(period)
  local prefix = period.key_prefix .. "segments:"
  redis.call("UNLINK", prefix .. "log", prefix .. "parts")
  for dimension = 0, 7 do
    redis.call("UNLINK", prefix .. dimension)
  end
  period.state.segment_refill_cursor = nil
end

return segment_log
