-- Restores an encoded id from the template and the suffix that a page stores.
-- storage/codec/packed_ids.py defines both. Only clients pack ids.
local packed_ids = {}

local byte, format = string.byte, string.format
local TEXT, DECIMAL, UPPER_HEX, UUID_TEXT = 0, 1, 3, 4

-- The number can exceed 2^53, so it is converted in two parts of ten digits.
local function format_decimal(suffix)
  local high, low = 0, 0
  for i = 1, #suffix do
    low = low * 256 + byte(suffix, i)
    high, low = high * 256 + (low - low % 1e10) / 1e10, low % 1e10
  end
  return high > 0 and format("%d%010d", high, low) or format("%d", low)
end

function packed_ids.unpack_id(template, suffix)
  local kind, prefix = byte(template), string.sub(template, 2)
  if kind == TEXT then
    return prefix .. suffix
  elseif kind == DECIMAL then
    return prefix .. format_decimal(suffix)
  end
  local digits = format(string.rep(kind == UPPER_HEX and "%02X" or "%02x", #suffix), byte(suffix, 1, -1))
  if kind == UUID_TEXT then
    digits = string.gsub(digits, "(........)(....)(....)(....)", "%1-%2-%3-%4-", 1)
  end
  return prefix .. digits
end

return packed_ids
