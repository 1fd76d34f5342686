#include "assay/harness/base/table.hpp"

#include <algorithm>
#include <ostream>

namespace assay {

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    right_aligned_.push_back(heading.starts_with('>'));
    heading.erase(0, right_aligned_.back() ? 1 : 0);
  }
  rows_.push_back(std::move(headings));
}

std::ostream& operator<<(std::ostream& out, const Table& table) {
  std::vector<size_t> widths(table.right_aligned_.size());
  for (const auto& row : table.rows_) {
    for (size_t column = 0; column < widths.size(); ++column) {
      widths[column] = std::max(widths[column], row.at(column).size());
    }
  }
  for (const auto& row : table.rows_) {
    std::string line;
    for (size_t column = 0; column < widths.size(); ++column) {
      const std::string padding(widths[column] - row[column].size(), ' ');
      line += (table.right_aligned_[column] ? padding + row[column] : row[column] + padding) + "  ";
    }
    out << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
  }
  return out;
}

}  // namespace assay
