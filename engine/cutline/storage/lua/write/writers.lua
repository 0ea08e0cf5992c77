-- Applies each write at most once. A writer has one call in flight, so its last sequence number and result
-- are enough to recognise a resend. So that one command reads them all, the same hash has these fields:
--   stamp     the last arrival timestamp
--   tidy      set if old periods may be due for dropping
--   sealed    the owner of the board lock
--   keyed     the time of the last write with an idempotency key
--   expired   set once `retain` has dropped a period
--   no_bans   set by a write that found no bans, and deleted by every ban
local shard = require("shard")

local writers = {
  key = shard.key_prefix .. "writers",
  last_timestamp_us = 0,
  board_lock_owner = false,
  last_keyed_write_us = false,
  stored_entry = false,
  has_no_bans = false,
}

-- Returns "new", "expired", or "resent" with the first result (false if it was cancelled) and old values.
function writers.check_write(writer, sequence, sent_us)
  local stored = redis.call("HMGET", writers.key, writer, "stamp", "tidy", "sealed", "keyed", "no_bans")
  writers.has_no_bans = stored[6]
  writers.stored_entry, writers.last_timestamp_us, writers.board_lock_owner =
    stored[1], tonumber(stored[2]) or 0, stored[4]
  writers.last_keyed_write_us, shard.cleanup_due, shard.sent_us =
    tonumber(stored[5]) or false, stored[3] and true, sent_us
  if not stored[1] then
    return require("register_writer").check_new_writer(writers.key, sent_us)
  end
  local last_sequence, _, result, old_values = cmsgpack.unpack(stored[1])
  return last_sequence < sequence and "new" or last_sequence == sequence and "resent" or "expired",
    result,
    old_values or false
end

-- Returns whether the shard has any ban. The answer "no" is stored, so that later writes need not ask.
function writers.has_bans()
  if not writers.has_no_bans and redis.call("EXISTS", shard.key_prefix .. "bans") == 0 then
    writers.has_no_bans = redis.call("HSET", writers.key, "no_bans", "1")
  end
  return not writers.has_no_bans
end

function writers.record_result(writer, sequence, result, old_values)
  local entry = cmsgpack.pack(sequence, shard.sent_us, result, old_values or false)
  redis.call("HSET", writers.key, writer, entry, "stamp", writers.last_timestamp_us)
end

return writers
