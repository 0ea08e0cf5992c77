-- Adds scores without rounding on a `sum` board with regions, so that a total does not depend on the order of
-- its increments. A record stores the nearest double, limited to +-2^53. If that differs from the exact
-- total, the hash `exact_totals` stores the total, under a prefix of the encoded id's SHA-1 and the period's
-- name.
--
-- An exact number is {high, low, fraction}, which represents high * 10^8 + low + fraction / 10^decimals. Only
-- `high` can be negative.
local shard = require("shard")
local outbox = require("outbox")
local rules = require("rules")

local exact_totals = {}
local KEY, DIGEST_LENGTH, MAX_EXACT_INTEGER = shard.key_prefix .. "exact_totals", 20, 2 ^ 53
local decimals = rules.decimals or 0
local LOW_BASE, FRACTION_BASE = 1e8, 10 ^ decimals
-- Below this limit a number has at most 15 digits, which a double represents without loss.
local SMALL_LIMIT = 10 ^ (15 - decimals)
local has_entries = redis.call("EXISTS", KEY) == 1
-- By period name, the {hash field, packed total or false} that commit_total will store.
local pending = {}

local function get_name(period, encoded_id)
  return string.sub(redis.sha1hex(encoded_id), 1, DIGEST_LENGTH) .. period
end

local function normalize_decimal(high, low, fraction)
  local carry = math.floor(fraction / FRACTION_BASE)
  low, fraction = low + carry, fraction - carry * FRACTION_BASE
  carry = math.floor(low / LOW_BASE)
  -- Adding 0 turns a negative zero into zero.
  return { high + carry + 0, low - carry * LOW_BASE + 0, fraction + 0 }
end

local function negate_decimal(number)
  return normalize_decimal(-number[1], -number[2], -number[3])
end

-- Returns the shortest exact number that rounds to `sort_value`, with at most `decimals` decimals.
local function parse_sort_value(sort_value)
  local magnitude, text = math.abs(sort_value), nil
  local first_digit_count = magnitude < 1 and decimals or math.max(0, 14 - math.floor(math.log10(magnitude)))
  for digit_count = math.min(first_digit_count, decimals), decimals do
    text = string.format("%." .. digit_count .. "f", magnitude)
    if tonumber(text) == magnitude then
      break
    end
  end
  local whole, fraction = string.match(text, "^(%d+)%.?(%d*)$")
  local number = {
    tonumber(string.sub(whole, 1, -9)) or 0,
    tonumber(string.sub(whole, -8)),
    (tonumber(fraction) or 0) * 10 ^ (decimals - #fraction),
  }
  return sort_value < 0 and negate_decimal(number) or number
end

local function round_to_sort_value(number)
  if number[1] < 0 then
    return -round_to_sort_value(negate_decimal(number))
  end
  return math.min(
    MAX_EXACT_INTEGER,
    tonumber(string.format("%.0f%08.0f.%0" .. decimals .. ".0f", unpack(number)))
  )
end

-- Returns the sort value of the player's new total. Nothing is stored until commit_total is called.
function exact_totals.add_to_total(sort_value, old_sort_value, period, encoded_id)
  local total, abs = sort_value + old_sort_value, math.abs
  local may_be_rounded = has_entries and abs(old_sort_value) >= SMALL_LIMIT
  local stored = may_be_rounded and redis.call("HGET", KEY, get_name(period, encoded_id))
  pending[period] = nil
  if not stored and sort_value % 1 == 0 and old_sort_value % 1 == 0 and abs(total) < MAX_EXACT_INTEGER then
    return total
  elseif math.max(abs(sort_value), abs(old_sort_value), abs(total)) < SMALL_LIMIT then
    return tonumber(string.format(rules.rounding, total))
  end
  local part, old_total =
    parse_sort_value(sort_value), stored and cmsgpack.unpack(stored) or parse_sort_value(old_sort_value)
  local sum = normalize_decimal(old_total[1] + part[1], old_total[2] + part[2], old_total[3] + part[3])
  total, shard.work = round_to_sort_value(sum), shard.work + 15
  local packed = cmsgpack.pack(sum)
  local is_rounded = packed ~= cmsgpack.pack(parse_sort_value(total))
  pending[period] = (is_rounded or stored) and { get_name(period, encoded_id), is_rounded and packed } or nil
  return total
end

-- Stores the result of the last add_to_total in `period`.
function exact_totals.commit_total(period)
  if pending[period] then
    outbox.set_field("exact_totals", unpack(pending[period]))
    has_entries, pending[period] = true, nil
  end
end

function exact_totals.delete_total(period, encoded_id)
  if has_entries then
    outbox.set_field("exact_totals", get_name(period, encoded_id), false)
  end
end

-- Scans one page of the hash, and deletes the totals of dropped periods.
function exact_totals.prune_totals()
  if has_entries then
    local page = redis.call("HSCAN", KEY, redis.call("HGET", outbox.KEY, "totals_cursor") or 0, "COUNT", 500)
    for index = 1, #page[2], 2 do
      local name = page[2][index]
      if redis.call("SISMEMBER", shard.key_prefix .. "periods", string.sub(name, DIGEST_LENGTH + 1)) == 0 then
        outbox.set_field("exact_totals", name, false)
      end
    end
    redis.call("HSET", outbox.KEY, "totals_cursor", page[1])
  end
end

return exact_totals
