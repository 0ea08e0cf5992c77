-- Stores a summary that a client has computed from a generation's summary and a prefix of its log.
--   ARGV[3]  the new summary
-- Request:
--   is_next_generation             whether it is the generation that is being rebuilt
--   log_bytes, log_checksum        the length and the checksum of the compacted prefix
--   band_count, max_bounds_width   properties of the new summary
--   retired_count                  the number of sort values that the prefix removed
--   tie_candidates, tail_values    samples of the new sort values, for the count-min sketch and the t-digest
local shard = require("shard")
local rules = require("rules")
local log = require("log")

local compaction = {}
local request = shard.request
local MIN_WIDTH, MAX_WIDTH, DEPTH, COMPRESSION, KNOT_COUNT = 256, 65536, 2, 50, 128

-- Recreates both sketches when the count-min sketch is saturated or too narrow for the board, because neither
-- supports deletion. Module commands use pcall: they only refine an estimate, and must never abort a script.
local function renew_sketches(prefix, generation, player_count)
  local width = MIN_WIDTH
  while width < MAX_WIDTH and width * 32 <= player_count do
    width = width * 2
  end
  if
    not generation.width
    or width > 2 * generation.width
    or generation.sketch_input_count > 4 * generation.width
  then
    generation.width, generation.sketch_input_count = width, 0
    redis.call("UNLINK", prefix .. "tails", prefix .. "ties")
    if rules.tdigest then
      redis.pcall("TDIGEST.CREATE", prefix .. "tails", "COMPRESSION", COMPRESSION)
    end
    if rules.cms then
      redis.pcall("CMS.INITBYDIM", prefix .. "ties", width, DEPTH)
    end
  end
end

-- Adds `sort_values` to the count-min sketch, and returns those whose count is well above its noise.
local function find_ties(key, generation, sort_values)
  local items, ties = {}, {}
  for i, sort_value in ipairs(sort_values) do
    items[2 * i - 1], items[2 * i] = sort_value, "1"
  end
  generation.sketch_input_count = generation.sketch_input_count + #sort_values
  for i, count in ipairs(sort_values[1] and redis.pcall("CMS.INCRBY", key, unpack(items)) or {}) do
    if type(count) == "number" and count >= 3 + 3 * generation.sketch_input_count / generation.width then
      ties[#ties + 1] = sort_values[i]
    end
  end
  return ties
end

local function find_knots(key, generation, sort_values)
  local quantiles, knots = {}, {}
  if sort_values[1] and not redis.pcall("TDIGEST.ADD", key, unpack(sort_values)).err then
    generation.sketch_input_count = generation.sketch_input_count + #sort_values
    for i = 1, KNOT_COUNT do
      quantiles[i] = (i - 0.5) / KNOT_COUNT
    end
    for i, knot in ipairs(redis.pcall("TDIGEST.QUANTILE", key, unpack(quantiles))) do
      knots[i] = tonumber(knot)
    end
  end
  return knots
end

-- Returns false, and changes nothing, if the log no longer starts with the prefix that the caller read.
function compaction.store_summary(period)
  local state = period.state
  local generation, position, prefix = state.live, state, period.key_prefix
  if request.is_next_generation then
    generation, position, prefix = state.next, state.next, period.key_prefix .. "next:"
  end
  local log_suffix = redis.call("GETRANGE", prefix .. "log", request.log_bytes - 8, -1)
  if not generation or state.needs_migration or string.sub(log_suffix, 1, 8) ~= request.log_checksum then
    return false
  end
  redis.call("SET", prefix .. "summary", ARGV[3])
  redis.call("DEL", prefix .. "log")
  log.append_entries(prefix, position, { string.sub(log_suffix, 9) })
  generation.band_count, generation.max_bounds_width = request.band_count, request.max_bounds_width
  generation.retired_count = generation.retired_count + request.retired_count
  if rules.tdigest or rules.cms then
    renew_sketches(prefix, generation, state.player_count - state.tier_size)
    local ties = rules.cms and find_ties(prefix .. "ties", generation, request.tie_candidates) or {}
    local knots = rules.tdigest and find_knots(prefix .. "tails", generation, request.tail_values) or {}
    redis.call("SET", prefix .. "hints", cmsgpack.pack({ ties, knots }))
  end
  return true
end

return compaction
