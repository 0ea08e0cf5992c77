-- Tracks the uses of each idempotency key in each period, on a board with regions. A retry can reach another
-- region before the first attempt is replicated there. Both are then replicated, and only one may count.
--
-- A *use* is {second, whether an override has replaced it}. Two uses overlap if their seconds differ by at
-- most `idempotency_window`. A use is *live* unless it overlaps a replaced one. A key counts once for each
-- live use that does not overlap an earlier counted one, which is independent of the order of arrival.
--
-- The sorted set `counted` scores each key by the second of its last use times 2^20. The hash `key_uses` has
-- the list of uses in time order, unless that list is a single use that was not replaced.
local shard = require("shard")
local outbox = require("outbox")

local counted_keys = { CLOCK_MARGIN_S = 600 }
local KEY, USES_KEY, window =
  shard.key_prefix .. "counted", shard.key_prefix .. "key_uses", shard.rules.idempotency_window
local SECOND, REPLACED = 1, 2

-- Returns the name under which the uses of `entry` (see idempotency.lua) in `period` are stored. A batch row
-- that a single write could repeat gets the name of that write.
function counted_keys.get_name(entry, period)
  local fingerprint = entry[6] == 1 and bit.bxor(entry[2], entry[5]) or entry[2]
  return entry[1] .. fingerprint .. ":" .. (entry[3] or 1) .. ":" .. period
end

local function read_uses(name)
  local score = tonumber(redis.call("ZSCORE", KEY, name))
  local packed = score and redis.call("HGET", USES_KEY, name)
  shard.work = shard.work + 5
  return packed and cmsgpack.unpack(packed) or { score and { math.floor(score / 2 ^ 20), false } }
end

-- Returns a second such that no use still to arrive overlaps an earlier one. submit_log.lua sets `horizon_s`.
local function get_oldest_second()
  return (outbox.retention.horizon_s or 0) - window - counted_keys.CLOCK_MARGIN_S
end

local function write_uses(name, uses)
  local score = uses[#uses][SECOND] * 2 ^ 20
  redis.call("ZADD", KEY, score, name)
  outbox.capture_after_image(false, name, score)
  if uses[2] or uses[1][REPLACED] then
    -- Bound the list of a key that is reused indefinitely, by dropping old uses that no later one overlaps.
    local first = 1
    for index = 1, #uses - 1 do
      local second = uses[index][SECOND]
      if second < get_oldest_second() and uses[index + 1][SECOND] > second + window then
        first = index + 1
      end
    end
    outbox.set_field("key_uses", name, cmsgpack.pack({ unpack(uses, first) }))
  end
end

local function is_live(uses, second)
  for _, use in ipairs(uses) do
    if use[REPLACED] and math.abs(use[SECOND] - second) <= window then
      return false
    end
  end
  return true
end

-- Returns how many times the key counts, and the number of its live uses.
local function count_uses(uses)
  local count, live_count, end_s = 0, 0, -math.huge
  for _, use in ipairs(uses) do
    if is_live(uses, use[SECOND]) then
      live_count = live_count + 1
      if use[SECOND] > end_s then
        count, end_s = count + 1, use[SECOND] + window
      end
    end
  end
  return count, live_count
end

local function insert_use(uses, second, is_replaced)
  local index = #uses + 1
  while index > 1 and uses[index - 1][SECOND] > second do
    index = index - 1
  end
  table.insert(uses, index, { second, is_replaced })
end

-- Records a use that this region has accepted as new, and returns its second. That is `now_s`, or later if
-- `now_s` overlaps another region's use, so that every region counts it as this one has.
function counted_keys.add_local_use(name, now_s)
  local uses = read_uses(name)
  local second = uses[1] and math.max(now_s, uses[#uses][SECOND] + window + 1) or now_s
  insert_use(uses, second, false)
  write_uses(name, uses)
  return second
end

local function add_use(uses, second)
  local old_count = count_uses(uses)
  insert_use(uses, second, false)
  return not is_live(uses, second) and "replaced" or count_uses(uses) > old_count and "new" or "duplicate"
end

-- Records another region's use. Returns "new", "duplicate", or "replaced" if it overlaps a replaced use.
function counted_keys.add_remote_use(name, second)
  local uses = read_uses(name)
  local status = add_use(uses, second)
  write_uses(name, uses)
  return status
end

-- Records a use that an override had replaced before it arrived. Returns whether it overlaps a live use.
function counted_keys.add_replaced_use(name, second)
  local uses = read_uses(name)
  local _, old_live_count = count_uses(uses)
  insert_use(uses, second, true)
  write_uses(name, uses)
  return select(2, count_uses(uses)) < old_live_count
end

-- Marks every use of a key as replaced, except for one at each of `seconds`. Returns the status of each of
-- those, as add_remote_use does.
function counted_keys.replace_uses_except(name, seconds)
  local kept_counts, uses, statuses = {}, {}, {}
  for _, second in ipairs(seconds) do
    kept_counts[second] = (kept_counts[second] or 0) + 1
  end
  for _, use in ipairs(read_uses(name)) do
    local second = use[SECOND]
    if not use[REPLACED] and (kept_counts[second] or 0) > 0 then
      kept_counts[second] = kept_counts[second] - 1
    else
      insert_use(uses, second, true)
    end
  end
  for index, second in ipairs(seconds) do
    statuses[index] = add_use(uses, second)
  end
  if uses[1] then
    write_uses(name, uses)
  end
  return statuses
end

-- Deletes up to `max_count` keys that no use still to arrive can overlap. Deletes none during a seed.
function counted_keys.prune_keys(max_count)
  local max_score = math.floor(get_oldest_second()) * 2 ^ 20
  local names = redis.call("ZRANGE", KEY, "-inf", max_score, "BYSCORE", "LIMIT", 0, max_count)
  if names[1] and not outbox.after_images then
    redis.call("ZREM", KEY, unpack(names))
    redis.call("HDEL", USES_KEY, unpack(names))
  end
end

return counted_keys
