-- The order of players: ascending by (sort value, member), as in a sorted set.
local shard = require("shard")

local order = {}
local byte, sub = string.byte, string.sub

-- Compares strings bytewise. Lua's `<` operator depends on the server's locale.
function order.is_bytes_less(a, b)
  local first = 1
  while first + 16 <= #a and sub(a, first, first + 15) == sub(b, first, first + 15) do
    first = first + 16
  end
  for i = first, math.min(#a, #b) do
    local x, y = byte(a, i), byte(b, i)
    if x ~= y then
      return x < y
    end
  end
  return #a < #b
end

function order.is_key_less(sort_value, member, other_sort_value, other_member)
  return sort_value < other_sort_value
    or (sort_value == other_sort_value and order.is_bytes_less(member, other_member))
end

-- Returns the number of entries in the sorted set `key` below `sort_value`, and the number at or below it.
function order.get_tie_range(key, sort_value)
  local text = string.format(sort_value % 1 == 0 and "%d" or "%.17g", sort_value)
  return redis.call("ZCOUNT", key, "-inf", "(" .. text), redis.call("ZCOUNT", key, "-inf", text)
end

-- Returns the number of entries before `member`, whose tie has the indexes low..high-1, and whether it is
-- present.
function order.find_index(key, member, low, high)
  if low == high or member == "" then
    return low, false
  end
  local index = redis.call("ZRANK", key, member)
  if index and index >= low and index < high then
    return index, true
  end
  while low < high do
    local middle = math.floor((low + high) / 2)
    if order.is_bytes_less(redis.call("ZRANGE", key, middle, middle)[1], member) then
      low = middle + 1
    else
      high = middle
    end
  end
  return low, false
end

-- For a member of the sorted set, returns the numbers of entries that rank ahead of it, that have a better
-- sort value, and whose sort value is not worse. The board must have no second metric.
function order.count_member(key, sort_value, member)
  local low, high = order.get_tie_range(key, sort_value)
  local is_first = high - low == 1 or shard.rules.ties == "shared"
  return is_first and low or redis.call("ZRANK", key, member), low, high
end

return order
