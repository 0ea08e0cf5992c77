-- Stores digests of idempotency keys in a sorted set. A score is the second of first use times 2^20, plus a
-- 20-bit fingerprint of the write, which detects a key that is reused for a different write.
--
-- An entry is {digest, fingerprint}. One key can also cover all of a player's rows in a batch, in any order.
-- The third value of each entry is then its occurrence number among the rows with that fingerprint, and the
-- fourth is the player's row count. The applied rows are stored in numbered slots.
--
-- The fingerprint of a batch row is XORed with a checksum of its event time, and that of a single write is
-- not. So that each matches the other, an entry with an event time has that checksum as its fifth value. A
-- batch row has a sixth: the number of distinct event times among the player's otherwise equal rows. If that
-- is over 1, a stored single write could be any of them, so they are rejected as "reused".
local shard = require("shard")
local common = require("common")

local idempotency = {}
local KEY = shard.key_prefix .. "idempotency"
local slots_by_digest = {}

local function get_min_score()
  return (math.floor(common.get_time_us() / 1e6) - shard.rules.idempotency_window) * 2 ^ 20
end

local function get_slot_name(digest, number)
  return number == 1 and digest or digest .. number
end

local function get_fingerprint(name)
  local score = tonumber(redis.call("ZSCORE", KEY, name))
  shard.work = shard.work + 8
  return score and score >= get_min_score() and score % 2 ^ 20
end

-- Returns nil for a new write, "same" and the slot's name for a repeat, or else "reused".
function idempotency.check_key(entry)
  local digest, occurrence = entry[1], entry[3] or 1
  local other_fingerprint, time_count = entry[5] and bit.bxor(entry[2], entry[5]), entry[6]
  local slots, ambiguous = slots_by_digest[digest] or {}, false
  slots_by_digest[digest] = slots
  for number = 1, math.huge do
    if slots[number] == nil then
      slots[number] = get_fingerprint(get_slot_name(digest, number)) or false
    end
    if not slots[number] then
      entry.free_slot = number
      return (ambiguous or number > (entry[4] or 1)) and "reused" or nil
    end
    -- A single write is only ever stored in the first slot.
    local matches_other = slots[number] == other_fingerprint and (number == 1 or not time_count)
    if matches_other and (time_count or 1) > 1 then
      ambiguous = true
    elseif matches_other or slots[number] == entry[2] then
      occurrence = occurrence - 1
      if occurrence == 0 then
        return "same", get_slot_name(digest, number)
      end
    end
    shard.work = shard.work + 0.05
  end
end

-- Returns the periods of `route` that did not accept the write stored in `slot`.
function idempotency.get_skipped_periods(slot, route)
  local skipped = {}
  for _, period in ipairs(route[2] and route or {}) do
    skipped[#skipped + 1] = get_fingerprint(slot .. "-" .. period.name) and period or nil
  end
  return skipped
end

-- Deletes up to `limit` expired keys, and returns their number.
function idempotency.prune_keys(limit)
  local expired = redis.call("ZRANGE", KEY, "-inf", get_min_score() - 1, "BYSCORE", "LIMIT", 0, limit)
  return #expired > 0 and redis.call("ZREM", KEY, unpack(expired)) or 0
end

-- Stores an entry that check_key has just found to be new, and deletes up to four expired keys. `second` is
-- the time of its first use, if that was in another region.
function idempotency.record_key(entry, skipped, second)
  local score = (second or math.floor(common.get_time_us() / 1e6)) * 2 ^ 20 + entry[2]
  local slot = get_slot_name(entry[1], entry.free_slot)
  idempotency.prune_keys(4)
  redis.call("ZADD", KEY, score, slot)
  for _, period in ipairs(skipped) do
    redis.call("ZADD", KEY, score, slot .. "-" .. period.name)
  end
  slots_by_digest[entry[1]][entry.free_slot] = entry[2]
end

-- Records the time of the last keyed write, from which a later write can tell that all keys have expired.
function idempotency.record_last_use()
  local writers = require("writers")
  if redis.call("EXISTS", KEY) == 1 then
    writers.last_keyed_write_us = common.get_time_us()
    redis.call("HSET", writers.key, "keyed", writers.last_keyed_write_us)
  end
end

return idempotency
